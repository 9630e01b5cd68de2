"""The `interpol` command."""

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import interpol
from interpol import _startup
from interpol.cli import _accelerate, _info, _motion, _points, _register, _resample, _warp
from interpol.io._files import Stopped, stoppable

__all__ = ["main"]

_COMMANDS = {
    "register": _register,
    "motion": _motion,
    "warp": _warp,
    "points": _points,
    "resample": _resample,
    "info": _info,
    "accelerate": _accelerate,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="interpol", description="Registers and resamples images in physical space."
    )
    parser.add_argument("--version", action="version", version=interpol.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        # An abbreviation would break when a later option shares its start.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
    return parser


def _say(kind: str, message: object) -> None:
    print(f"interpol: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def _notice(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("notice", message)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's, and returns its exit status."""
    with stoppable(), warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _notice
        try:
            _startup.finish()
            args = _parser().parse_args(argv)
            if args.command != "accelerate":
                _COMMANDS[args.command].run(args)
        except (ValueError, OSError, ImportError) as error:
            _say("error", error)
            return 1
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "memory" not in str(error):
                raise
            _say("error", "out of memory")
            return 1
        except KeyboardInterrupt as error:
            _say("error", "interrupted")
            return 128 + (error.args[0] if isinstance(error, Stopped) else signal.SIGINT)
    if args.command == "accelerate":  # The script's own errors, warnings and signals stay its own.
        _accelerate.run(args)
    return 0
