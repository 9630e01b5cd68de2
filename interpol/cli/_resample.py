"""Put an image on another grid of voxels, without moving it."""

import argparse
from pathlib import Path

from interpol import io
from interpol.cli import _common, _warp


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--spacing", type=float, nargs="+", metavar="MM", help="one, or x y [z]")
    target.add_argument("--size", type=int, nargs="+", metavar="N", help="voxels along x y [z]")
    target.add_argument("-r", "--reference", type=Path, metavar="IMAGE", help="take its geometry")
    parser.add_argument(
        "--no-antialias", action="store_true", help="do not smooth before sampling more coarsely"
    )
    _common.add_sampling(parser)
    _common.add_reading(parser)


def run(args: argparse.Namespace) -> None:
    _common.protect([args.output], [args.input, args.reference])
    image = _common.read_image(args.input, args)
    if args.reference:
        geometry = io.read_geometry(*_common.source(args.reference))
    elif args.size:
        geometry = image.geometry.resized(args.size[::-1])
    else:
        spacing = args.spacing[::-1] if len(args.spacing) > 1 else args.spacing[0]
        geometry = image.geometry.resized(spacing=spacing)
    _warp.check_output(image, geometry, args)
    antialias = not args.no_antialias and args.interpolation > 0
    _warp.write_resampled(image, geometry, None, args, antialias)
