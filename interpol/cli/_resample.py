"""Put an image on another grid of voxels, without moving it."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from interpol import io
from interpol.cli import _common, _tiled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "--spacing",
        nargs="+",
        type=_common.per_axis(float),
        metavar="MM",
        help="one for all axes, or such as z=2,y=0.5,x=0.5",
    )
    target.add_argument(
        "--size",
        nargs="+",
        type=_common.per_axis(int),
        metavar="N",
        help="the number of voxels, such as z=20,y=256,x=256",
    )
    target.add_argument("-r", "--reference", type=Path, metavar="IMAGE", help="take its geometry")
    parser.add_argument(
        "--no-antialias", action="store_true", help="do not smooth before sampling more coarsely"
    )
    _common.add_sampling(parser)
    _common.add_reading(parser)
    _tiled.add_arguments(parser, placing=False)


def _values(words: list[_common.PerAxis], default: Iterable[float], option: str) -> list[Any]:
    """In the array's order. Numbers with no names are x first."""
    if all(isinstance(word, list) for word in words):
        return [value for word in words for value in word][::-1]
    named = {k: v for word in words if isinstance(word, dict) for k, v in word.items()}
    if len(named) < sum(map(len, words)):
        raise ValueError(f"{option}: name each axis once, as in z=2,y=0.5,x=0.5")
    return _common.in_array_order(named, default, option)


def resized(geometry: io.Geometry, args: argparse.Namespace) -> io.Geometry:
    """What --size or --spacing asks for."""
    if args.size:
        return geometry.resized(_values(args.size, geometry.shape, "--size"))
    spacing = _values(args.spacing, geometry.spacing, "--spacing")
    return geometry.resized(spacing=spacing if len(spacing) > 1 else spacing[0])


def run(args: argparse.Namespace) -> None:
    antialias = not args.no_antialias and args.interpolation > 0
    if _tiled.handles(args):
        _tiled.resample(args, lambda geometry: resized(geometry, args), antialias)
        return
    _common.protect([args.output], [args.input, args.reference])
    image = _common.read_image(args.input, args)
    if args.reference:
        geometry = io.read_geometry(*_common.source(args.reference))
    else:
        geometry = resized(image.geometry, args)
    _common.check_output(image, geometry, args)
    _common.write_resampled(image, geometry, None, args, antialias)
