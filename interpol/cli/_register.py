"""Align a moving image to a fixed one."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from interpol import io
from interpol.cli import _common
from interpol.cli._folder import Folder, field_name, image_name
from interpol.cli._report import write_report
from interpol.io._files import require
from interpol.io._image import Array, lifted
from interpol.registration import Registration, register
from interpol.registration._compare import LOSSES
from interpol.registration._deformable import DEFORMABLE
from interpol.registration._linear import LINEAR
from interpol.registration._start import STARTS

_PASSED_ON = "model", "smoothness", "control_spacing", "shrink", "levels", "iterations"
_TRANSFORMS = "transform.tfm", "transform.nii.gz", "transform.nrrd"


def add_fitting(parser: argparse.ArgumentParser, models: str) -> None:
    """The options that `register` and `motion` share."""
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="made if need be")
    add(
        "--model",
        choices=[*LINEAR, *DEFORMABLE],
        action="append",
        help=f"repeat it for several stages (default: {models})",
    )
    add("--loss", choices=[*LOSSES], action="append", help="one, or one a stage (default: lcc)")
    add("--smoothness", type=float, help="multiplies the penalty on roughness (default: 1)")
    add("--control-spacing", type=float, metavar="VOXELS", help="of the field (default: 1.5 to 3)")
    add("--shrink", type=float, help="stop this much coarser than the fixed image (default: 1)")
    add("--levels", type=int, help="the number of resolutions (default: by size)")
    add("--iterations", type=int, help="the most steps of each fit")
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar (default: on a terminal)",
    )
    _common.add_reading(parser)


def fitting_options(args: argparse.Namespace) -> dict[str, Any]:
    options = {key: getattr(args, key) for key in _PASSED_ON}
    options["loss"] = args.loss[0] if args.loss and len(args.loss) == 1 else args.loss
    options["progress"] = sys.stderr.isatty() if args.progress is None else args.progress
    return {key: value for key, value in options.items() if value is not None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    pair: dict[str, Any] = {"type": Path, "nargs": 2, "metavar": ("FIXED", "MOVING"), "default": []}
    add("fixed", type=Path, help="the image that stays: a file, or a folder of DICOM slices")
    add("moving", type=Path, help="the image that is warped")
    add_fitting(parser, "affine, then diffeomorphic")
    add("--channel", **pair, action="append", help="further images to align at the same time")
    add("--fixed-mask", type=Path, metavar="IMAGE", help="only its positive voxels count")
    add("--moving-mask", type=Path, metavar="IMAGE", help="only its positive voxels count")
    add("--start", default="auto", help="auto (the default), mass, identity or a transform's file")
    add("--mirror", action="store_true", help="allow a mirror image")
    add("--points", **pair, help="matching landmarks that guide the fit")
    add("--points-weight", type=float, default=1.0, help="multiplies their pull (default: 1)")
    add("--check-points", **pair, help="matching landmarks whose error is reported")
    add("--check-labels", **pair, help="label maps whose Dice overlap is reported")
    add("--inverse", action="store_true", help="also write the transform from moving to fixed")


def _landmarks(paths: list[Path], spaces: list[io.Geometry], limit: int) -> list[Array]:
    """Without the pairs of which a point has not been placed."""
    points = [
        io.read_landmarks(path, space.ndim, geometry=space, max_bytes=limit).points
        for path, space in zip(paths, spaces, strict=False)
    ]
    if not points:
        return []
    if len(points[0]) != len(points[1]) or not (placed := np.isfinite(points).all((0, 2))).any():
        counts = f"{len(points[0])} and {len(points[1])}"
        raise ValueError(f"{paths[0]} and {paths[1]} must hold placed pairs, got {counts} points")
    return [own[placed] for own in points]


def _checks(result: Registration, points: list[Array], labels: list[io.Image]) -> dict[str, Any]:
    """Prints and returns the scores against what the fit has not seen."""
    scores: dict[str, Any] = {}
    matrices = {"before": np.eye(result.transform.ndim + 1), "linear": result.transform.matrix}
    stages = {
        name: Registration(io.Transform(matrix), result.fixed, result.moving)
        for name, matrix in matrices.items()
    } | {"final": result}
    if points:
        errors = {name: stage.landmark_errors(*points) for name, stage in stages.items()}
        scores["landmark_error"] = {name: float(e.mean()) for name, e in errors.items()}
        scores["landmark_error"]["each"] = errors["final"].tolist()
    if labels:
        dice = {name: stage.dice(*labels) for name, stage in stages.items()}
        scores["dice"] = {name: sum(d.values()) / max(len(d), 1) for name, d in dice.items()}
        scores["dice"]["each"] = dice["final"]
    line = (
        "Mean {} {before:.3g} before, {linear:.3g} after the linear stages, {final:.3g} at the end."
    )
    for name, score in scores.items():
        print(line.format(name.replace("_", " ").replace("dice", "Dice"), **score))
    return scores


def run(args: argparse.Namespace) -> None:
    require("matplotlib")
    start_file = None if args.start in STARTS else Path(args.start)
    paths = [[args.fixed, args.moving], *args.channel]
    fixed, moving = ([_common.read_image(pair[i], args) for pair in paths] for i in (0, 1))
    masks = [p and _common.read_image(p, args) for p in (args.fixed_mask, args.moving_mask)]
    labels = [_common.read_image(path, args) for path in args.check_labels]
    own = fixed[0].geometry, moving[0].geometry
    start = args.start
    if start_file:
        start = io.read_transform(start_file, args.max_size, fixed=own[0], moving=own[1])
    ndim = max(own[0].ndim, own[1].ndim)
    spaces = [lifted(geometry, ndim) for geometry in own]
    guides, checks = (
        _landmarks(p, spaces, args.max_size) for p in (args.points, args.check_points)
    )
    # Labels that cannot be compared should not cost a registration.
    if labels and not Registration(io.Transform(np.eye(ndim + 1)), *own).dice(*labels):
        raise ValueError(f"{args.check_labels[0]} and {args.check_labels[1]} share no label")

    linear = args.model and args.model[-1] in LINEAR and not (start_file and start.fields)
    transforms = [
        f"{stem}.tfm" if linear else field_name(stem, space)
        for stem, space in zip(("transform", "inverse")[: 1 + args.inverse], spaces, strict=False)
    ]
    images = {
        image_name(
            f"warped-{i + 1}" if i else "warped", args.fixed, image.in_colour(), own[0]
        ): image
        for i, image in enumerate(moving)
    }
    inputs = [path for pair in (*paths, args.points, args.check_points) for path in pair]
    inputs += [*args.check_labels, args.fixed_mask, args.moving_mask, start_file]
    names = [*images, *transforms, "linear.tfm", "report.png"]
    rivals = _TRANSFORMS if (args.output / "report.png").exists() else ()
    folder = Folder(args.output, names, "result.json", inputs, rivals)

    result = register(
        fixed,
        moving,
        fixed_mask=masks[0],
        moving_mask=masks[1],
        fixed_points=guides[0] if guides else None,
        moving_points=guides[1] if guides else None,
        points_weight=args.points_weight,
        start=start,
        mirror=args.mirror,
        **fitting_options(args),
    )
    assert result.quality is not None
    print(result.quality)
    with folder.writing(result.quality._asdict() | _checks(result, checks, labels)) as partials:
        for name, image in images.items():
            io.write_image(result.warp(image.in_colour()), partials[name])
        result.save(partials[transforms[0]])
        if args.inverse:
            result.inverse().save(partials[transforms[1]])
        Registration(io.Transform(result.transform.matrix), *own).save(partials["linear.tfm"])
        write_report(partials["report.png"], fixed[0], moving[0], result)
