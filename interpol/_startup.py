"""Makes Ctrl-C end the command in one line during the seconds that importing torch takes.

The package imports this first. It does nothing in any other program.
"""

import os
import signal
import sys
from typing import Any


def _interrupted(*_: Any) -> None:
    os.write(2, b"interpol: error: interrupted\n")
    os._exit(130)  # An exception inside torch's import may be swallowed, or may crash it.


def _is_command() -> bool:
    if sys.argv[:1] == ["-m"]:  # Python is still looking for the module to run.
        return sys.orig_argv[-len(sys.argv)] in ("interpol.cli", "-minterpol.cli")
    return any(os.path.basename(name) in ("interpol", "interpol.exe") for name in sys.argv[:1])


def finish() -> None:
    """Gives Ctrl-C back to Python, once the command can catch it."""
    if signal.getsignal(signal.SIGINT) is _interrupted:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if _is_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _interrupted)
