"""The part of `interpol warp` that takes and writes Zarr, tile by tile."""

import argparse
import math
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from interpol import io
from interpol.cli import _common, _transforms
from interpol.io._files import check_size
from interpol.io._transform import ControlGrid

_OPTIONS = "spacing", "origin", "output_spacing", "chunks", "memory", "workers", "scheduler"


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        message = f"expected numbers such as 2,0.5,0.5, got {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, got {text!r}")
    return int(text)


def _counts(text: str) -> list[int]:
    return [_count(part) for part in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "large volumes",
        "An output named *.zarr is written tile by tile, on the reference's geometry or else the "
        "input's. The same command again resumes it.",
    )
    add = group.add_argument
    add("--spacing", type=_numbers, metavar="Z,Y,X", help="of a Zarr input, if not its own")
    add("--origin", type=_numbers, metavar="X,Y,Z", help="of a Zarr input, if not its own")
    add(
        "--output-spacing",
        type=_numbers,
        metavar="Z,Y,X",
        help="cover the output's field of view at this spacing, as when -r is a thumbnail",
    )
    add("--chunks", type=_counts, metavar="Z,Y,X", help="the shape of a tile, and of a chunk")
    add("--memory", type=_common.size, metavar="SIZE", help="for each worker (default: 512M)")
    where = group.add_mutually_exclusive_group().add_argument
    where("--workers", type=_count, metavar="N", help="threads (default: one for each core)")
    where("--scheduler", metavar="ADDRESS", help="run on this dask.distributed cluster")
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar (default: on a terminal)",
    )


def _is_zarr(path: Path) -> bool:
    headers = "zarr.json", ".zarray", ".zgroup"
    return path.suffix.lower() == ".zarr" or any(os.path.isfile(path / name) for name in headers)


def handles(args: argparse.Namespace) -> bool:
    asked = any(getattr(args, name) is not None for name in _OPTIONS)
    return asked or _is_zarr(args.input) or _is_zarr(args.output)


def _one_or_each(values: Any) -> Any:
    return values[0] if values is not None and len(values) == 1 else values


def _place(path: Path, shape: tuple[int, ...], ndim: int, place: dict[str, Any]) -> io.Geometry:
    if "spacing" not in place:
        raise ValueError(
            f"{path}: the array has no spacing; set that attribute, or give --spacing for the input"
        )
    if len(shape) < ndim:
        raise ValueError(f"{path}: a {ndim}-d transform does not fit an array of shape {shape}")
    try:
        return io.Geometry(shape[-ndim:], **place)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}, under a {ndim}-d transform: {error}") from error


def _input(args: argparse.Namespace, ndim: int) -> tuple[Any, io.Geometry]:
    from interpol.tiled._physical import open_volume

    given = {"spacing": _one_or_each(args.spacing), "origin": args.origin}
    given = {name: value for name, value in given.items() if value is not None}
    if _is_zarr(args.input):
        array, place = open_volume(args.input)
        return array, _place(args.input, array.shape, ndim, place | given)
    if given:
        raise ValueError(f"{args.input}: --spacing and --origin are for an input in Zarr")
    image = _common.read_image(args.input, args)
    return image.data, image.geometry


def _output_geometry(args: argparse.Namespace, moving: io.Geometry) -> io.Geometry:
    from interpol.tiled._physical import open_volume

    geometry = moving
    if args.reference and _is_zarr(args.reference):
        array, place = open_volume(args.reference)
        geometry = _place(args.reference, array.shape, moving.ndim, place)
    elif args.reference:
        geometry = io.read_geometry(*_common.source(args.reference))
    if args.output_spacing is None:
        return geometry
    return geometry.resized(spacing=_one_or_each(args.output_spacing))


def _inverse(transform: io.Transform, fixed: io.Geometry, args: argparse.Namespace) -> io.Transform:
    if not transform.fields:
        return transform.inverse()
    if not args.reference:
        raise ValueError("--invert needs --reference, the moving image, for a displacement field")
    # The inverse is held in memory, so it is no finer than the fields are.
    finest = min(
        field.geometry.spacing.min() / (4 if isinstance(field, ControlGrid) else 1)
        for field in transform.fields
    )
    coarse = fixed.resized(np.ceil(fixed.shape * np.minimum(fixed.spacing / finest, 1)).astype(int))
    check_size("the inverse field", math.prod(coarse.shape) * coarse.ndim * 8, args.max_size)
    return transform.inverse(coarse)


def _check_overlap(transform: io.Transform, fixed: io.Geometry, moving: io.Geometry) -> None:
    """Finds a gross miss, such as a spacing in other units, before hours are spent on it."""
    shape = np.minimum(fixed.shape, 32)
    steps = np.subtract(fixed.shape, 1) / np.maximum(shape - 1, 1)
    coarse = io.Geometry.from_matrix(shape, fixed.matrix * [*np.maximum(steps, 1), 1])
    points = transform.grid(coarse, moving).reshape(-1, moving.ndim).numpy()
    if (points.max(0) < -0.5).any() or (points.min(0) > np.subtract(moving.shape, 0.5)).any():
        raise ValueError("no overlap: the image lies wholly outside the output's field of view")


def _protect(args: argparse.Namespace) -> None:
    output = args.output.resolve()
    for path in filter(None, [args.input, args.reference, *args.transform]):
        if output.is_relative_to(path.resolve()) or path.resolve().is_relative_to(output):
            raise ValueError(f"{args.output}: this would overwrite the input {path}")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"{args.output}: the folder {args.output.parent} does not exist")


def run(args: argparse.Namespace) -> None:
    if not _is_zarr(args.output):
        raise ValueError(
            f"{args.output}: a Zarr input, and the options for large volumes, need an output "
            "named *.zarr"
        )
    from interpol.tiled import _operators, _physical, to_zarr

    _protect(args)
    transform = _transforms.read_one(args)
    source, moving = _input(args, transform.ndim)
    fixed = _output_geometry(args, moving)
    if args.invert:
        transform = _inverse(transform, fixed, args)
    _check_overlap(transform, fixed, moving)
    memory = _operators.MEMORY if args.memory is None else args.memory
    options = args.interpolation, args.labels, args.fill, _one_or_each(args.chunks), memory
    try:
        array = _physical.resample(source, moving, fixed, transform, *options)
    except TypeError as error:  # Here the type is that of a file's contents.
        raise ValueError(f"{args.input}: {error}") from error
    to_zarr(
        array,
        args.output,
        attributes=_physical.attributes_of(fixed),
        workers=args.workers,
        scheduler=args.scheduler,
        progress=sys.stderr.isatty() if args.progress is None else args.progress,
    )
