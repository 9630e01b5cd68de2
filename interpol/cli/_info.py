"""Describe images and transforms."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from interpol import fields, io
from interpol.cli import _common
from interpol.io._files import extension
from interpol.io._transform import field_in_voxels
from interpol.io._transform_files import TRANSFORMS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    _common.add_reading(parser)


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{round(float(value), 9) + 0:.7g}" for value in values)


def _describe_image(image: io.Image) -> dict[str, str]:
    """Axes are in the file's order, x first, as ITK lists them."""
    geometry, values = image.geometry, image.data.numpy()
    facts = {
        "size": " ".join(map(str, geometry.shape[::-1])),
        "spacing": _numbers(geometry.spacing[::-1]),
        "origin": _numbers(geometry.origin),
        "direction": " / ".join(map(_numbers, geometry.direction[:, ::-1])),
        "type": str(values.dtype),
        "channels": str(image.channels),
    }
    known = values[np.isfinite(values)]
    if known.size:
        facts["range"] = _numbers([known.min(), known.max()])
    if known.size < values.size:
        facts["not finite"] = str(values.size - known.size)
    if image.channels == geometry.ndim and image.data.is_floating_point():
        volume = fields.jacobian_determinant(field_in_voxels(image))
        facts["as a field"] = (
            f"Jacobian {volume.min():.3g} to {volume.max():.3g}, {(volume <= 0).sum()} folds"
        )
    return facts


def _describe_transform(transform: io.Transform) -> dict[str, str]:
    facts = {"matrix": " / ".join(map(_numbers, transform.matrix[:-1]))}
    for i, field in enumerate(transform.fields, 1):
        facts[f"field {i}"] = "size " + " ".join(map(str, field.shape[::-1]))
    return facts


def run(args: argparse.Namespace) -> None:
    for path in args.files:
        if extension(path) in TRANSFORMS:
            facts = _describe_transform(io.read_transform(path, args.max_size))
        else:
            facts = _describe_image(_common.read_image(path, args))
        print(path, *(f"  {key:11} {value}" for key, value in facts.items()), sep="\n")
