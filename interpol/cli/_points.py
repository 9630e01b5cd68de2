"""Carry a CSV of landmarks from the moving image to the fixed image."""

import argparse
import warnings
from pathlib import Path

import numpy as np

from interpol.cli import _common
from interpol.cli._landmarks import read_landmarks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="columns x, y [and z] in physical units")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    _common.add_transforms(parser)
    parser.add_argument(
        "--invert", action="store_true", help="go the other way: from fixed space to moving space"
    )
    parser.add_argument("--ras", action="store_true", help="coordinates are RAS, not ITK's LPS")
    _common.add_reading(parser)


def run(args: argparse.Namespace) -> None:
    _common.protect([args.output], [args.input, *args.transform])
    transform = _common.read_transforms(args)
    table = read_landmarks(args.input, transform.ndim)
    signs = np.array([-1, -1, 1] if args.ras else [1, 1, 1])[: transform.ndim]
    points = table.points * signs
    moved = transform.to_moving(points) if args.invert else transform.to_fixed(points)
    if transform.fields:
        geometry = transform.fields[0].geometry
        voxels = geometry.to_voxels(points if args.invert else moved)
        if outside := ((voxels < -0.5) | (voxels + 0.5 > geometry.shape)).any(1).sum():
            message = f"{outside} of {len(points)} landmarks lie outside the displacement field"
            warnings.warn(f"{message}, where the transform is unknown", stacklevel=1)
    table.write(args.output, moved * signs)
