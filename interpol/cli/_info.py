"""Describe images and transforms."""

import argparse
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from interpol import fields, io
from interpol.cli import _common, _tiled, _transforms
from interpol.io._image import as_tensor
from interpol.io._reading import read_header
from interpol.io._transform import field_in_voxels
from interpol.io._transform_files import is_transform

_SPACES = {1: "scanner", 2: "aligned", 3: "Talairach", 4: "MNI 152", 5: "template"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    _common.add_reading(parser)


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{round(float(value), 9) + 0:.7g}" for value in values)


def _units(stated: str | None) -> str:
    special = {None: "none stated; taken as mm", "pixel": "pixels", "mm": "mm"}
    return special.get(stated, f"mm, converted from {stated}")


def _describe_layout(image: io.Image) -> dict[str, str]:
    """The axes are in the array's order. The geometry is x first, as ITK lists it."""
    geometry, values = image.geometry, image.data.numpy()
    leading = (
        f"{name or 'channel'}={n}" for name, n in zip(image.axes, values.shape, strict=False)
    )
    facts = {
        "axes": ",".join([*leading, _common.by_name(geometry.shape)]),
        "size": " ".join(map(str, geometry.shape[::-1])),
        "spacing": _numbers(geometry.spacing[::-1]),
        "origin": _numbers(geometry.origin),
        "direction": " / ".join(map(_numbers, geometry.direction[:, ::-1])),
        "units": _units(geometry.file_unit),
        "type": str(values.dtype),
        "channels": str(image.channels),
    }
    details = {
        "time step": image.time_step and f"{image.time_step:g} s",
        "space": geometry.space and _SPACES.get(geometry.space, str(geometry.space)),
        "alpha": image.has_alpha and "the last component",
        "palette": image.palette is not None and f"{len(image.palette)} colours",
        "lookup": image.lookup is not None and f"{len(image.lookup)} colours",
        "profile": image.profile and f"ICC, {len(image.profile)} bytes",
    }
    facts |= {key: value for key, value in details.items() if isinstance(value, str)}
    return facts


def _describe_image(image: io.Image) -> dict[str, str]:
    facts, geometry, values = _describe_layout(image), image.geometry, image.data.numpy()
    known = values[np.isfinite(values)]
    if known.size:
        facts["range"] = _numbers([known.min(), known.max()])
    if known.size < values.size:
        facts["not finite"] = str(values.size - known.size)
    vectors = image.axes in (("vector",), (None,)) and image.data.is_floating_point()
    if vectors and image.channels == geometry.ndim:
        volume = fields.jacobian_determinant(field_in_voxels(image))
        facts["as a field"] = (
            f"Jacobian {volume.min():.3g} to {volume.max():.3g}, {(volume <= 0).sum()} folds"
        )
    return facts


def _describe_transform(path: Path, args: argparse.Namespace) -> dict[str, str]:
    try:
        transform, *others = io.read_transforms(path, args.max_size)
    except ValueError as error:
        if not (cause := _transforms.missing(error)):
            raise
        return {"transform": str(cause)}
    facts = {"volumes": f"{len(others) + 1}, of which this is the first"} if others else {}
    facts["matrix"] = " / ".join(map(_numbers, transform.matrix[:-1]))
    for i, field in enumerate(transform.fields, 1):
        facts[f"field {i}"] = "size " + " ".join(map(str, field.shape[::-1]))
    return facts


def _describe(path: Path, args: argparse.Namespace) -> dict[str, str]:
    if is_transform(path):
        return _describe_transform(path, args)
    # A Zarr volume is often far larger than memory.
    header = read_header(*_common.source(path)) if _tiled.is_zarr(path) else None
    if header and header.size * header.dtype.itemsize > args.max_size:
        blank = as_tensor(np.zeros(1, header.dtype)).expand(
            *header.axes.values(), *header.geometry.shape
        )
        image = io.Image(blank, header.geometry, list(header.axes), **header.details)
        return _describe_layout(image) | {"range": "not read: the image is over --max-size"}
    return _describe_image(_common.read_image(path, args))


def run(args: argparse.Namespace) -> None:
    for path in args.files:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            rows = list(_describe(path, args).items())
        notices = (" ".join(str(w.message).removeprefix(f"{path}: ").split()) for w in caught)
        rows += [("notice", text) for text in dict.fromkeys(notices)]
        print(path, *(f"  {key:11} {value}" for key, value in rows), sep="\n")
