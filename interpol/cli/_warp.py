"""Apply a transform to an image or a label map."""

import argparse
from pathlib import Path

from interpol import io
from interpol.cli import _common, _tiled, _transforms
from interpol.io._image import lifted
from interpol.io._placing import placed
from interpol.io._transform_files import field_geometry

_ADVICE = "give it with --reference"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="an image in the moving image's space")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")
    _transforms.add_arguments(parser)
    parser.add_argument(
        "-r",
        "--reference",
        type=Path,
        metavar="IMAGE",
        help="gives the output's geometry (default: the transform's own, else the input's)",
    )
    _common.add_sampling(parser)
    _common.add_reading(parser)
    _tiled.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if _tiled.handles(args):
        _tiled.run(args)
        return
    _common.protect([args.output], [args.input, args.reference, *args.transform])
    image = _common.read_image(args.input, args)
    reference = args.reference and io.read_geometry(*_common.source(args.reference))
    ends = (image.geometry, reference) if args.invert else (reference, image.geometry)
    with _transforms.advising(fixed=_ADVICE, moving=_ADVICE):
        transforms = _transforms.read(args, *ends)
    geometry = reference or _default_geometry(image.geometry, transforms[0], args.invert)
    _common.check_output(image, geometry, args)
    if args.invert:
        transforms = [one.inverse(lifted(geometry, one.ndim)) for one in transforms]
    _common.write_resampled(image, geometry, transforms, args)


def _default_geometry(own: io.Geometry, transform: io.Transform, invert: bool) -> io.Geometry:
    """That of the image which the transform leads to, if its file tells, or else the input's."""
    if not invert:
        return field_geometry(transform) or placed(own, own, transform)
    if transform.fixed and transform.moving:
        return transform.moving
    if transform.fields:
        raise ValueError("--invert needs --reference, the moving image, for a displacement field")
    return own
