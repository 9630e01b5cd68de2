"""Run a Python script with torch's, torchvision's and SciPy's resampling on the engine."""

import argparse
import sys
import types
from pathlib import Path

import interpol


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", action="store_true", help="list the calls at the end")
    parser.add_argument("script", nargs=argparse.PARSER, help="its file, and then its arguments")


def run(args: argparse.Namespace) -> None:
    """As `python script` would. It stays `__main__`, and the engine on, for what outlives it."""
    if not (script := Path(args.script[0]).absolute()).is_file():
        sys.exit(f"interpol: error: {args.script[0]} is not a file")
    sys.argv, sys.path[0] = args.script, str(script.resolve().parent)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = str(script)
    handle = interpol.accelerate()
    try:
        exec(compile(script.read_bytes(), script, "exec"), vars(main))
    finally:
        if args.report:
            print(handle.report(), file=sys.stderr)
