"""The part of `interpol warp` and `interpol resample` that writes Zarr, tile by tile."""

import argparse
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from interpol import io
from interpol.cli import _common, _transforms
from interpol.io._files import check_size, extension, reading
from interpol.io._formats.ome_zarr import MARKERS, Volume, open_volume
from interpol.io._image import lifted
from interpol.io._placing import placed
from interpol.io._resampling import as_resampled
from interpol.io._transform import ControlGrid

_OPTIONS = "input_spacing", "origin", "output_spacing", "chunks", "memory", "workers", "scheduler"


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser, placing: bool = True) -> None:
    """`placing` adds the options of `warp` that place its input and its output."""
    group = parser.add_argument_group(
        "large volumes",
        "An output named *.zarr is written tile by tile, and one named *.ome.zarr as an OME-Zarr "
        "image with its pyramid. The same command again resumes it. Options for each axis take "
        "one number for all, or such as z=2,y=0.5,x=0.5.",
    )
    add = group.add_argument
    lengths: dict[str, Any] = {"type": _common.per_axis(float), "metavar": "MM"}
    if placing:
        add("--spacing", dest="input_spacing", **lengths, help="of a Zarr input, if not its own")
        add("--origin", **lengths, help="of a Zarr input, if not its own")
        add(
            "--output-spacing",
            **lengths,
            help="cover the output's field of view at this spacing, as when -r is a thumbnail",
        )
    add("--chunks", type=_common.per_axis(_count), metavar="N", help="the shape of a tile")
    add("--memory", type=_common.size, metavar="SIZE", help="for each worker (default: 512M)")
    where = group.add_mutually_exclusive_group().add_argument
    where("--workers", type=_count, metavar="N", help="threads (default: one for each core)")
    where("--scheduler", metavar="ADDRESS", help="run on this dask.distributed cluster")
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar (default: on a terminal)",
    )


def is_zarr(path: Path) -> bool:
    path = _common.source(path)[0]
    return extension(path) in (".zarr", ".ozx") or any(os.path.isfile(path / n) for n in MARKERS)


def handles(args: argparse.Namespace) -> bool:
    asked = [name for name in _OPTIONS if getattr(args, name, None) is not None]
    if not (tiled := is_zarr(args.output) and extension(args.output) != ".ozx") and asked:
        raise ValueError(
            f"{args.output}: the options for large volumes need an output named *.zarr"
        )
    return tiled


def _each(value: _common.PerAxis, default: Any, option: str) -> Any:
    """In the array's order, or one number for all axes."""
    values = _common.in_array_order(value, default, option)
    return values[0] if len(values) == 1 else values


def _open(path: Path, ndim: int | None, spacing: Any = None, origin: Any = None) -> Volume:
    """`ndim` is for an array that does not say how many of its axes are spatial."""
    folder, series = _common.source(path)
    if not folder.exists():
        raise FileNotFoundError(f"{path}: no such folder")
    with reading(path):
        volume = open_volume(folder, series, ndim)
    ndim, place = len(volume.order), dict(volume.place)
    if spacing is not None and (len(spacing) == ndim or isinstance(spacing, list)):
        place["spacing"] = _each(spacing, [1] * ndim, "--spacing")
    elif spacing is not None and "spacing" in place:
        place["spacing"] = _each(spacing, np.broadcast_to(place["spacing"], ndim), "--spacing")
    if isinstance(origin, dict):  # Positions are x first.
        origin = _common.in_array_order(origin, place.get("origin", [0] * ndim)[::-1], "--origin")
        origin.reverse()
    if "spacing" not in place:
        raise ValueError(
            f"{path}: the array has no spacing; set that attribute, or give every axis of the "
            "input to warp's --spacing"
        )
    volume = volume._replace(place=place | ({} if origin is None else {"origin": origin}))
    with reading(path):
        _ = volume.geometry
    return volume


def _input(args: argparse.Namespace, ndim: int | None) -> Volume | io.Image:
    given = getattr(args, "input_spacing", None), getattr(args, "origin", None)
    if is_zarr(args.input):
        counts = [len(value) for value in given if value and len(value) > 1]
        return _open(args.input, ndim or next(iter(counts), None), *given)
    if any(given):
        raise ValueError(f"{args.input}: --spacing and --origin are for an input in Zarr")
    return _common.read_image(args.input, args)


def _reference(args: argparse.Namespace, ndim: int | None) -> io.Geometry | None:
    if args.reference and is_zarr(args.reference):
        return _open(args.reference, ndim).geometry
    return args.reference and io.read_geometry(*_common.source(args.reference))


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
    for path in filter(None, [args.input, args.reference, *getattr(args, "transform", ())]):
        given = _common.source(path)[0].resolve()
        if output.is_relative_to(given) or given.is_relative_to(output):
            raise ValueError(f"{args.output}: this would overwrite the input {path}")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"{args.output}: the folder {args.output.parent} does not exist")


def _write(
    args: argparse.Namespace,
    input: Volume | io.Image,
    fixed: io.Geometry,
    transforms: list[io.Transform],
    antialias: bool = False,
) -> None:
    from interpol.tiled import _operators, _physical, to_zarr

    if max(fixed.shape) == 1 < max(input.geometry.shape):
        extent = _common.by_name(input.geometry.spacing * input.geometry.shape)
        raise ValueError(
            f"the output would be one voxel: lengths are mm, and the input is {extent}"
        )
    ndim, moving = transforms[0].ndim, placed(input.geometry, fixed, transforms[0])
    _check_overlap(transforms[0], lifted(fixed, ndim), lifted(moving, ndim))
    chunks = args.chunks and _each(args.chunks, fixed.shape, "--chunks")
    if isinstance(chunks, list) and len(chunks) == fixed.ndim:
        chunks = [1, *chunks][-ndim:]
    options = args.interpolation, args.labels, args.fill, antialias
    memory = _operators.MEMORY if args.memory is None else args.memory
    if isinstance(input, io.Image):
        input = as_resampled(input, args.interpolation, args.labels, antialias)
        input.geometry = moving
    try:
        array, axes = _physical.resample(input, fixed, transforms, *options, chunks, memory)
    except TypeError as error:  # Here the type is that of a file's contents.
        raise ValueError(f"{args.input}: {error}") from error
    to_zarr(
        array,
        args.output,
        geometry=fixed,
        axes=axes,
        time_step=input.time_step,
        labels=args.labels,
        workers=args.workers,
        scheduler=args.scheduler,
        progress=sys.stderr.isatty() if args.progress is None else args.progress,
    )
    _common.announce(args.output, fixed)


def run(args: argparse.Namespace) -> None:
    """`interpol warp`."""
    _protect(args)
    input, reference = _input(args, None), _reference(args, None)
    ends = (input.geometry, reference) if args.invert else (reference, input.geometry)
    with _transforms.advising(fixed="give it with --reference", moving="give it with --reference"):
        transforms = _transforms.read(args, *ends)
    # An array need not say how many of its axes are spatial. The transform settles that.
    ndim = transforms[0].ndim
    input = _input(args, ndim) if isinstance(input, Volume) else input
    reference = _reference(args, ndim) if reference and is_zarr(args.reference) else reference
    fixed = reference or placed(input.geometry, input.geometry, transforms[0])
    if args.output_spacing:
        fixed = fixed.resized(spacing=_each(args.output_spacing, fixed.spacing, "--output-spacing"))
    if args.invert:
        transforms = [_inverse(one, lifted(fixed, ndim), args) for one in transforms]
    _write(args, input, fixed, transforms)


def resample(
    args: argparse.Namespace, resized: Callable[[io.Geometry], io.Geometry], antialias: bool
) -> None:
    """`interpol resample`. `resized` gives the output's geometry, if no reference does."""
    _protect(args)
    input = _input(args, None)
    fixed = _reference(args, input.geometry.ndim) or resized(input.geometry)
    identity = io.Transform(np.eye(max(fixed.ndim, input.geometry.ndim) + 1))
    _write(args, input, fixed, [identity], antialias)
