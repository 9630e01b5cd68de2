"""Align a moving image to a fixed one."""

import argparse
from pathlib import Path

from interpol import io
from interpol.cli import _common
from interpol.io._files import extension, require
from interpol.io._writing import obstacle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fixed", type=Path)
    parser.add_argument("moving", type=Path)


def run(args: argparse.Namespace) -> None:
    raise NotImplementedError
