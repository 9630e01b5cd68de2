"""Carry landmarks from the moving image to the fixed image."""

import argparse
import warnings
from pathlib import Path

from interpol import io
from interpol.cli import _common, _transforms
from interpol.io._transform import ControlGrid


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, help="a table, Slicer's .fcsv or .mrk.json, or elastix's points")
    add("-o", "--output", type=Path, required=True, metavar="FILE")
    _transforms.add_arguments(parser)
    add("--ras", action="store_true", help="coordinates are RAS, where the file does not say")
    for role in "fixed", "moving":
        add(f"--{role}", type=Path, metavar="IMAGE", help="for voxel indices, FSL and AFNI")
    _common.add_reading(parser)


def run(args: argparse.Namespace) -> None:
    _common.protect([args.output], [args.input, args.fixed, args.moving, *args.transform])
    fixed, moving = (p and io.read_geometry(*_common.source(p)) for p in (args.fixed, args.moving))
    with _transforms.advising(fixed="give it with --fixed", moving="give it with --moving"):
        transform = _transforms.read_one(args, fixed, moving)
    ends = {"moving": moving or transform.moving, "fixed": fixed or transform.fixed}
    start, end = reversed(ends) if args.invert else ends
    with _transforms.advising(geometry=f"give it with --{start}"):
        landmarks = io.read_landmarks(
            args.input, transform.ndim, geometry=ends[start], ras=args.ras, max_bytes=args.max_size
        )
    result, points = landmarks.points.copy(), landmarks.points[landmarks.placed]
    moved = transform.to_moving(points) if args.invert else transform.to_fixed(points)
    result[landmarks.placed] = moved
    if transform.fields:
        field = transform.fields[0]
        first = field.margin if isinstance(field, ControlGrid) else -0.5
        voxels = field.geometry.to_voxels(points if args.invert else moved)
        if outside := ((voxels < first) | (voxels + 1 + first > field.shape)).any(1).sum():
            message = f"{outside} of {len(points)} landmarks lie outside the displacement field"
            warnings.warn(f"{message}, where the deformation is unknown", stacklevel=1)
    with _transforms.advising(geometry=f"give that of the output with --{end}"):
        landmarks.write(args.output, result, ends[end])
