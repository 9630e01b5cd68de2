"""Run a Python script with torch's, torchvision's and SciPy's resampling on the engine."""

import argparse
import runpy
import sys
from pathlib import Path

import interpol


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", action="store_true", help="list the calls at the end")
    parser.add_argument("script", type=_existing)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")


def _existing(name: str) -> str:
    if not Path(name).exists():
        raise argparse.ArgumentTypeError(f"{name} does not exist")
    return name


def run(args: argparse.Namespace) -> None:
    """As `python script` would. The engine stays on, for the threads that outlive the script."""
    sys.argv = [args.script, *args.arguments]
    sys.path[0] = str(Path(args.script).resolve().parent)
    handle = interpol.accelerate()
    try:
        runpy.run_path(args.script, run_name="__main__")
    finally:
        if args.report:
            print(handle.report(), file=sys.stderr)
