"""Reads and writes ITK's transform files."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from interpol.io._files import (
    MAX_BYTES,
    PathLike,
    check_size,
    existing,
    extension,
    require,
    whole,
)
from interpol.io._formats.itk import itk_array, itk_errors, itk_geometry, plain_name, to_itk
from interpol.io._image import Geometry, Image
from interpol.io._reading import read_image
from interpol.io._transform import ControlGrid, Transform
from interpol.io._writing import VOLUMES, write_image

_LINEAR, _COMPOSITE = (".tfm", ".txt", ".mat"), (".h5", ".hdf5")
TRANSFORMS = _LINEAR + _COMPOSITE


def _from_itk(transform: Any) -> Transform:
    ndim, kind = transform.GetDimension(), transform.GetName()
    if transform.IsLinear():
        origin, *ends = (transform.TransformPoint(p) for p in np.eye(ndim + 1, ndim, -1).tolist())
        return Transform(np.column_stack([np.subtract(ends, origin).T, origin]))
    if kind == "CompositeTransform":
        # ITK applies the last one first.
        order = reversed(range(transform.GetNumberOfTransforms()))
        parts = [_from_itk(transform.GetNthTransform(i).Downcast()) for i in order]
        return functools.reduce(Transform.then, parts)
    if kind == "DisplacementFieldTransform":
        field = transform.GetDisplacementField()
        return Transform(None, Image(itk_array(field), itk_geometry(field)))
    if kind == "BSplineTransform" and transform.GetOrder() == 3:
        parts = transform.GetCoefficientImages()
        control = np.stack([itk_array(part) for part in parts])
        return Transform(None, ControlGrid(control, itk_geometry(parts[0])))
    raise ValueError(f"this {kind} is not linear, a displacement field or a cubic B-spline")


def _check_text(path: Path) -> None:
    """ITK takes what is missing from a text file to be the identity, or zero."""
    text = path.read_bytes()
    count = text.count(b"\nTransform:") - text.count(b"CompositeTransform")
    if text.count(b"\nFixedParameters:") < count or not text.endswith(b"\n"):
        raise ValueError(f"{path}: the file is truncated, or is not an ITK transform")


def _check_matlab(path: Path, transform: Any) -> None:
    """Nor does it notice that the centre, which ends the file, is cut."""
    head, name, centre = path.read_bytes().rpartition(b"fixed\0")
    width = 4 if b"_float_" in head else 8
    if not name or len(centre) < width * transform.GetNumberOfFixedParameters():
        raise ValueError(f"{path}: the file is truncated, or is not an ITK transform")


def read_transform(path: PathLike, max_bytes: int | None = MAX_BYTES) -> Transform:
    """Reads a transform of ITK or ANTs: .tfm, .txt, .mat, .h5, or a displacement-field image.

    It may be linear, a field, a cubic B-spline, or a composite of those.
    """
    path = existing(path)
    if extension(path) in TRANSFORMS:
        check_size(path, path.stat().st_size, max_bytes)
        if extension(path) in (".tfm", ".txt"):
            _check_text(path)
        with plain_name(path) as name, itk_errors(path):
            stored = require("SimpleITK").ReadTransform(name).Downcast()
        if extension(path) == ".mat":
            _check_matlab(path, stored)
        try:
            transform = _from_itk(stored)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
    else:
        field = read_image(path, max_bytes=max_bytes)
        if field.channels != field.geometry.ndim or not field.data.is_floating_point():
            raise ValueError(
                f"{path}: this is not a displacement field, which in {field.geometry.ndim}-d has "
                f"as many channels of floats; it has {field.channels} of {field.data.dtype}"
            )
        transform = Transform(None, field)
    if not all(field.data.isfinite().all() for field in transform.fields):
        raise ValueError(f"{path}: the field holds NaN or infinite displacements")
    return transform


def _to_itk(transform: Transform) -> Any:
    sitk, matrix = require("SimpleITK"), transform.matrix
    parts = [sitk.AffineTransform(matrix[:-1, :-1].ravel().tolist(), matrix[:-1, -1].tolist())]
    for field in reversed(transform.fields):
        vectors = field.data.double()
        if isinstance(field, ControlGrid):
            parts.append(sitk.BSplineTransform([to_itk(Image(v, field.geometry)) for v in vectors]))
        else:
            parts.append(sitk.DisplacementFieldTransform(to_itk(Image(vectors, field.geometry))))
    return sitk.CompositeTransform(parts) if transform.fields else parts[0]


def write_transform(transform: Transform, path: PathLike, geometry: Geometry | None = None) -> None:
    """Writes a file that ITK and ANTs read, whole or not at all. The extension says which kind.

    - ``.tfm``, ``.txt``, ``.mat``: an affine transform.
    - ``.nii``, ``.nii.gz``, ``.nrrd``, ``.mha``: everything as one displacement field, sampled on
      ``geometry``, which is that of the transform's first field by default.
    - ``.h5``, ``.hdf5``: the matrix and the fields as they are, in a composite transform.
    """
    path = Path(path)
    kind = extension(path)
    if kind in VOLUMES:
        if geometry is None:
            if not transform.fields or isinstance(transform.fields[0], ControlGrid):
                raise ValueError(f"{path}: give a geometry to sample this transform on")
            geometry = transform.fields[0].geometry
        return write_image(transform.to_field(geometry), path)
    if kind not in TRANSFORMS:
        raise ValueError(f"{path}: the name must end in one of {', '.join(TRANSFORMS + VOLUMES)}")
    if transform.fields and kind in _LINEAR:
        raise ValueError(f"{path}: {kind} is for linear transforms; use .nii.gz or .h5")
    with whole(path) as partial:
        with itk_errors(path, "write"):
            require("SimpleITK").WriteTransform(_to_itk(transform), str(partial))
        try:
            read_transform(partial, None)
        except ValueError as error:
            raise OSError(f"{path}: cannot write it whole; is the disk full?") from error
