"""Align the frames of a series, such as an fMRI run or a time-lapse."""

import argparse
import math
import warnings
from pathlib import Path

import numpy as np

from interpol import io
from interpol.cli import _common
from interpol.cli._folder import Folder, field_name, image_name
from interpol.cli._register import add_fitting, fitting_options
from interpol.io._files import extension, require
from interpol.io._image import Array
from interpol.registration import register_series
from interpol.registration._linear import LINEAR
from interpol.registration._series import frames_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("series", type=Path, help="an image with a time axis")
    add_fitting(parser, "rigid")
    add("--reference", type=int, metavar="FRAME", help="from 0 (default: a mean of aligned frames)")
    add("--mask", type=Path, metavar="IMAGE", help="only its positive voxels count")
    add(
        "--interpolation",
        type=_common.order,
        default=1,
        metavar="ORDER",
        help="of the aligned series: nearest, linear (the default), quadratic, cubic, or 0 to 7",
    )


def _read(args: argparse.Namespace) -> io.Image:
    """A TIFF often stores frames as the slices of a volume."""
    image = _common.read_image(args.series, args).in_colour()
    geometry = image.geometry
    if image.axes[:1] in (("time",), (None,)):
        return image
    if geometry.ndim != 3 or extension(args.series) not in (".tif", ".tiff"):
        raise ValueError(f"{args.series}: this image has no time axis")
    warnings.warn(f"{args.series} names no time axis: taking its pages as frames", stacklevel=1)
    plane = io.Geometry(geometry.shape[1:], geometry.spacing[1:]).tagged(None, geometry.file_unit)
    return io.Image(image.data.movedim(-3, 0), plane, ("time", *image.axes), lookup=image.lookup)


def _parameters(matrices: Array, geometry: io.Geometry) -> dict[str, Array]:
    """The shift of the centre, the turns in degrees, and how far voxels moved since the last."""
    ndim = geometry.ndim
    centre = geometry.to_physical(np.subtract(geometry.shape, 1) / 2)
    linear = matrices[:, :-1, :-1]
    shifts = linear @ centre + matrices[:, :-1, -1] - centre
    u, _, vt = np.linalg.svd(linear)
    r = u @ vt
    turns = {"z": np.arctan2(r[:, 1, 0], r[:, 0, 0])}
    if ndim == 3:
        tilt = -np.arcsin(r[:, 2, 0].clip(-1, 1))
        turns = {"x": np.arctan2(r[:, 2, 1], r[:, 2, 2]), "y": tilt} | turns
    spread = geometry.matrix[:-1, :-1] * geometry.shape / math.sqrt(12)
    moves = np.concatenate([linear @ spread, shifts[..., None]], -1)
    return (
        {f"shift_{axis}": shift for axis, shift in zip("xyz", shifts.T, strict=False)}
        | {f"turn_{axis}": np.degrees(turn) for axis, turn in turns.items()}
        | {"step": np.linalg.norm(np.diff(moves, axis=0, prepend=moves[:1]), axis=(1, 2))}
    )


def _plot(path: Path, table: dict[str, Array], unit: str) -> None:
    figure = require("matplotlib.figure").Figure((10, 8), layout="constrained")
    labels = {"shift": f"Shift, {unit}", "turn": "Turn, degrees", "step": f"Step, {unit}"}
    rows = figure.subplots(4, sharex=True)
    for axes, (kind, label) in zip(
        rows, (labels | {"agreement": "Agreement"}).items(), strict=True
    ):
        names = [name for name in table if name.startswith(kind)]
        for name in names:
            axes.plot(table[name], marker=".", markersize=3, label=name[-1])
        for frame in np.flatnonzero(table["doubtful"]):
            axes.axvspan(frame - 0.5, frame + 0.5, color="red", alpha=0.2, linewidth=0)
        axes.set_ylabel(label)
        if len(names) > 1:
            axes.legend(ncols=3)
    rows[-1].set_xlabel("Frame" + " (doubtful ones in red)" * bool(table["doubtful"].any()))
    rows[-1].locator_params("x", integer=True)
    figure.savefig(path, dpi=100)


def run(args: argparse.Namespace) -> None:
    require("matplotlib")
    series, mask = _read(args), args.mask and _common.read_image(args.mask, args)
    frames, geometry = frames_of(series), series.geometry
    linear = not args.model or args.model[-1] in LINEAR
    transforms = ["transforms.tfm"]
    if not linear:
        transforms = [field_name(f"transforms/{i:04}", geometry) for i in range(len(frames))]
    aligned = image_name("aligned", args.series, series, geometry)
    names = [aligned, *transforms, "motion.tsv", "motion.png"]
    folder = Folder(args.output, names, "motion.json", [args.series, args.mask])

    results = register_series(series, args.reference, mask=mask, **fitting_options(args))
    qualities = [result.quality for result in results if result.quality]
    table = _parameters(np.stack([result.transform.matrix for result in results]), geometry)
    table["agreement"] = np.array([quality.final for quality in qualities])
    table["doubtful"] = np.array([quality.doubtful for quality in qualities])
    unit, steps = "pixels" if geometry.file_unit == "pixel" else "mm", table["step"]
    print(
        f"{len(frames)} frames, {table['doubtful'].sum()} doubtful. The largest step is "
        f"{steps.max():.3g} {unit}, at frame {steps.argmax()}."
    )
    summary = {"unit": unit, "frames": [quality._asdict() for quality in qualities]}
    with folder.writing(summary) as partials:
        for frame, result in zip(frames, results, strict=True):
            # In place, since the series may fill most of the memory.
            frame.data.copy_(result.warp(frame, args.interpolation).data)
        io.write_image(series, partials[aligned])
        if linear:
            io.write_transforms([result.transform for result in results], partials[transforms[0]])
        else:
            for name, result in zip(transforms, results, strict=True):
                result.save(partials[name])
        columns, header = [np.arange(len(frames)), *table.values()], "\t".join(["frame", *table])
        rows = np.column_stack(columns).round(6) + 0
        np.savetxt(partials["motion.tsv"], rows, "%.7g", "\t", header=header, comments="")
        _plot(partials["motion.png"], table, unit)
