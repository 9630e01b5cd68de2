"""Apply a transform to an image or a label map."""

import argparse
from pathlib import Path

from interpol import io
from interpol.cli import _common, _tiled
from interpol.io._image import lifted
from interpol.io._transform import ControlGrid


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="an image in the moving image's space")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    _common.add_transforms(parser)
    parser.add_argument(
        "-r",
        "--reference",
        type=Path,
        metavar="IMAGE",
        help="gives the output's geometry (default: the displacement field's, else the input's)",
    )
    parser.add_argument(
        "--invert", action="store_true", help="go the other way: from fixed space to moving space"
    )
    _common.add_sampling(parser)
    _common.add_reading(parser)
    _tiled.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if _tiled.handles(args):
        _tiled.run(args)
        return
    _common.protect([args.output], [args.input, args.reference, *args.transform])
    image, transform = _common.read_image(args.input, args), _common.read_transforms(args)
    geometry = image.geometry
    if args.reference:
        geometry = io.read_geometry(*_common.source(args.reference))
    elif transform.fields and args.invert:
        raise ValueError("--invert needs --reference, the moving image, for a displacement field")
    elif transform.fields and not isinstance(transform.fields[0], ControlGrid):
        geometry = transform.fields[0].geometry
    _common.check_output(image, geometry, args)
    if args.invert:
        transform = transform.inverse(lifted(geometry, transform.ndim))
    _common.write_resampled(image, geometry, transform, args)
