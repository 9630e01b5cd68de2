"""Align a moving image to a fixed one."""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

from interpol import io
from interpol.cli import _common
from interpol.cli._report import write_report
from interpol.io._files import extension, require
from interpol.io._formats import obstacle
from interpol.io._image import lifted
from interpol.registration import register
from interpol.registration._stages import DEFORMABLE, LINEAR, LOSSES
from interpol.registration._start import STARTS

_PASSED_ON = ("loss", "smoothness", "control_spacing", "shrink", "levels", "iterations")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("fixed", type=Path, help="the image that stays: a file, or a folder of DICOM slices")
    add("moving", type=Path, help="the image that is warped")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="made if need be")
    add(
        "--model",
        choices=[*LINEAR, *DEFORMABLE],
        action="append",
        help="repeat it for several stages (default: affine, then diffeomorphic)",
    )
    add("--loss", choices=LOSSES, help="local correlation (the default), or another")
    add("--fixed-mask", type=Path, metavar="IMAGE", help="only its positive voxels count")
    add("--moving-mask", type=Path, metavar="IMAGE", help="only its positive voxels count")
    add("--start", default="auto", help="auto (the default), mass, identity or an affine's file")
    add("--smoothness", type=float, help="multiplies the penalty on roughness (default: 1)")
    add("--control-spacing", type=float, metavar="VOXELS", help="of the field (default: 3)")
    add("--shrink", type=float, help="stop this much coarser than the fixed image (default: 1)")
    add("--levels", type=int, help="the number of resolutions (default: by size)")
    add("--iterations", type=int, help="the most steps at each level")
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar (default: on a terminal)",
    )
    _common.add_reading(parser)


def _name(stem: str, kinds: list[str], geometry: io.Geometry, dtype: torch.dtype, n: int) -> str:
    """With the first extension that can hold an image of n channels."""
    image = io.Image(torch.zeros((), dtype=dtype).expand(n, *geometry.shape), geometry)
    return stem + next((k for k in kinds if not obstacle(k, image)), ".nrrd")


def run(args: argparse.Namespace) -> None:
    require("matplotlib")
    start_file = None if args.start in STARTS else Path(args.start)
    inputs = [args.fixed, args.moving, args.fixed_mask, args.moving_mask]
    fixed, moving = (_common.read_image(path, args) for path in inputs[:2])
    masks = [path and _common.read_image(path, args) for path in inputs[2:]]

    own = extension(args.fixed)
    kinds = [".png" if own in (".jpg", ".jpeg") else own, ".nii.gz"]
    space = lifted(fixed.geometry, moving.geometry.ndim)
    names = [
        _name("warped", kinds, fixed.geometry, moving.data.dtype, moving.channels),
        "transform.tfm"
        if args.model and args.model[-1] in LINEAR
        else _name("transform", [".nii.gz"], space, torch.float32, space.ndim),
        "report.png",
    ]
    outputs = [args.output / name for name in names]
    _common.protect(outputs, [*inputs, start_file])
    if args.output.exists() and not args.output.is_dir():
        raise NotADirectoryError(f"{args.output}: the output must be a folder")
    for path in filter(Path.is_dir, outputs):
        raise IsADirectoryError(f"{path}: this is a folder")

    options = {key: getattr(args, key) for key in ("model", *_PASSED_ON)}
    result = register(
        fixed,
        moving,
        fixed_mask=masks[0],
        moving_mask=masks[1],
        start=io.read_transform(start_file, args.max_size) if start_file else args.start,
        progress=sys.stderr.isatty() if args.progress is None else args.progress,
        **{key: value for key, value in options.items() if value is not None},
    )
    args.output.mkdir(parents=True, exist_ok=True)
    # The three belong together, so none replaces an older one until all are written.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=args.output) as folder:
        partials = [Path(folder, name) for name in names]
        io.write_image(result.warp(moving), partials[0])
        result.save(partials[1])
        write_report(partials[2], fixed, moving, result)
        for partial, output in zip(partials, outputs, strict=True):
            partial.replace(output)
            print(f"Wrote {output}")
