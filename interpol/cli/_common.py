"""The arguments and checks that commands share."""

import argparse
import contextlib
import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from interpol import io
from interpol.io._files import MAX_BYTES, check_size, extension
from interpol.io._placing import placed
from interpol.io._reading import read_header
from interpol.io._resampling import as_resampled
from interpol.io._writing import check_writable
from interpol.splines import InterpolationType

_UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}
# The names of an array's last axes.
_AXES = "zyx"

PerAxis = list[Any] | dict[str, Any]


def size(text: str) -> int:
    """Bytes, from a text such as 500M or 1.5GiB."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([kmgt]?)(i?b)?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size such as 500M or 8G, got {text!r}")
    return int(float(match[1]) * 2 ** _UNITS[match[2]])


def per_axis(kind: Callable[[str], Any]) -> Callable[[str], PerAxis]:
    """The type of an option that takes `z=2,y=0.5,x=0.5`, or numbers with no names."""

    def parse(text: str) -> PerAxis:
        parts = re.sub(r"\s*=\s*", "=", text.lower()).replace(",", " ").split()
        with contextlib.suppress(ValueError):
            if parts and "=" not in text:
                return [kind(part) for part in parts]
            named = {name: kind(value) for name, value in (part.split("=") for part in parts)}
            if parts and len(named) == len(parts) and set(named) <= set(_AXES):
                return named
        example = "z=20,y=256,x=256" if kind is not float else "z=2,y=0.5,x=0.5"
        raise argparse.ArgumentTypeError(f"expected one number, or such as {example}, got {text!r}")

    return parse


def in_array_order(value: PerAxis, default: Iterable[Any], option: str) -> list[Any]:
    """Named values as a list, z first, with `default` for the other axes. A list is unchanged."""
    if isinstance(value, list):
        return value
    values = dict(_named(default))
    for name in value.keys() - values.keys():
        raise ValueError(f"{option}: this image is {len(values)}-d, and has no axis {name}")
    return list((values | value).values())


def _named(values: Iterable[Any]) -> Iterable[tuple[str, Any]]:
    values = list(values)
    return zip(("?" * len(values) + _AXES)[-len(values) :], values, strict=True)


def by_name(values: Iterable[float]) -> str:
    """Values in the array's order, as the options take them."""
    return ",".join(f"{name}={value:.7g}" for name, value in _named(values))


def announce(path: Path, geometry: io.Geometry) -> None:
    spacing = by_name(geometry.spacing), "pixels" if geometry.file_unit == "pixel" else "mm"
    print(f"Wrote {path}: size {by_name(geometry.shape)}, spacing", *spacing)


def order(text: str) -> int:
    try:
        return (InterpolationType(int(text)) if text.isdigit() else InterpolationType[text]).value
    except (KeyError, ValueError):
        message = f"expected nearest, linear, quadratic, cubic or 0 to 7, got {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-size",
        type=size,
        default=MAX_BYTES,
        metavar="SIZE",
        help="refuse an image that would take more memory than this (default: 4G)",
    )


def add_sampling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--interpolation",
        type=order,
        default=1,
        metavar="ORDER",
        help="nearest, linear (the default), quadratic, cubic, or 0 to 7",
    )
    parser.add_argument("--labels", action="store_true", help="the values are labels: never blend")
    parser.add_argument("--fill", type=float, default=0.0, help="the value outside (default: 0)")


def source(path: Path) -> tuple[Path, str | None]:
    """The file or folder, and the series that a name such as FOLDER@UID or FILE@0 chooses."""
    name, _, series = str(path).rpartition("@")
    chosen = name and not path.exists() and Path(name).exists()
    return (Path(name), series) if chosen else (path, None)


def read_image(path: Path, args: argparse.Namespace) -> io.Image:
    return io.read_image(*source(path), max_bytes=args.max_size)


def _parts(path: Path) -> list[Path]:
    """An input, and the files that its header points to."""
    file, series = source(path)
    # Reading it later reports any fault, and a pipe can be read only once.
    with contextlib.suppress(ValueError, OSError, ImportError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [file, *(read_header(file, series).files if file.is_file() else ())]
    return [file]


def protect(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Refuses to write over an input, by any of its names, or over a file in an input folder."""
    if not (present := [output for output in outputs if output.is_file()]):
        return
    for path in filter(None, inputs):
        files = [f for part in _parts(path) for f in (part.iterdir() if part.is_dir() else [part])]
        for file, output in itertools.product(filter(Path.exists, files), present):
            if output.samefile(file):
                raise ValueError(f"{output}: this would overwrite the input {path}")


def check_overlap(image: io.Image, geometry: io.Geometry, transform: io.Transform | None) -> None:
    everywhere = io.Image(torch.ones((), dtype=torch.uint8).expand(image.shape), image.geometry)
    coarse = geometry.resized([min(n, 16) for n in geometry.shape])
    for target in coarse, geometry:
        if io.resample(everywhere, target, transform, 0, labels=True).data.any():
            return
    raise ValueError("no overlap: the image lies wholly outside the output's field of view")


def check_output(image: io.Image, geometry: io.Geometry, args: argparse.Namespace) -> None:
    """Fails before the work that a bad name or size would waste."""
    image = as_resampled(image, args.interpolation, args.labels)
    claimed = math.prod(geometry.shape) * image.channels * image.data.element_size()
    check_size(args.output, claimed, args.max_size)
    check_writable(args.output, image, geometry)
    if args.labels and extension(args.output) in (".jpg", ".jpeg"):
        raise ValueError(f"{args.output}: JPEG would change the labels; use .png")


def write_resampled(
    image: io.Image,
    geometry: io.Geometry,
    transform: io.Transform | Sequence[io.Transform] | None,
    args: argparse.Namespace,
    antialias: bool = False,
) -> None:
    first = transform[0] if isinstance(transform, Sequence) else transform
    image.geometry = placed(image.geometry, geometry, first)
    check_overlap(image, geometry, first)
    options = args.interpolation, args.labels, args.fill, antialias
    io.write_image(io.resample(image, geometry, transform, *options), args.output)
    announce(args.output, geometry)
