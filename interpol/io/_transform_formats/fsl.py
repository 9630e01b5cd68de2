"""FSL's matrices and fields. Their coordinates are each image's voxels times the voxel size."""

import warnings

import numpy as np
import torch

from interpol.api import identity_grid
from interpol.io import _text
from interpol.io._files import RefusalError, extension, require
from interpol.io._image import Array, Geometry, Image, as_matrix
from interpol.io._transform import Transform, physical_field
from interpol.io._transform_formats import Source, from_ras, to_nibabel
from interpol.io._units import millimetres

MATRIX, FIELD = "a FLIRT matrix", "an FSL field"


def _convert(matrix: Array, fixed: Geometry, moving: Geometry) -> Transform:
    for unit in fixed.file_unit, moving.file_unit:
        if millimetres(unit) not in (None, 1):
            raise RefusalError(f"FSL's files are in millimetres, and an image is in {unit}")
    stored = require("nitransforms.io.fsl").FSLLinearTransform(as_matrix(matrix))
    return from_ras(stored.to_ras(moving=to_nibabel(moving), reference=to_nibabel(fixed)))


def read_text(text: str, source: Source) -> list[Transform]:
    rows = [_text.numbers(line) for line in _text.lines(text, "#")]
    if [len(row) for row in rows] != [4] * 4:
        raise RefusalError("the file is truncated, or is not a FLIRT matrix: 4 rows of 4 numbers")
    fixed, moving = (source.image(role, MATRIX) for role in ("fixed", "moving"))
    if extension(source.path) not in (".mat", ".fsl", ""):
        message = "several tools write a bare matrix, and this is taken to be FLIRT's"
        warnings.warn(f"{source.path}: {message}", stacklevel=2)
    return [_convert(np.array(rows), fixed, moving).between(fixed, moving)]


def read_field(field: Image, source: Source) -> Transform:
    """What FNIRT and convertwarp write: on the fixed image's voxels, with the affine part."""
    fixed, moving = field.geometry, source.image("moving", FIELD)
    vectors = field.data.flip(0).movedim(0, -1).float() / torch.tensor(fixed.spacing).float()
    index = identity_grid(list(fixed.shape))
    # FSL counts x from the far side of an image whose axes are right-handed.
    if np.linalg.det(to_nibabel(fixed).affine) > 0:
        vectors[..., 2].neg_()
        index[..., 2] -= fixed.shape[2] - 1
    # A file may hold displacements or positions. As in FSL, the smaller spread tells which.
    offsets = min(vectors, vectors - index, key=lambda v: float(v.flatten(0, 2).std(0).sum()))
    matrix = _convert(np.eye(4), fixed, moving).matrix
    return Transform(matrix, physical_field(offsets, fixed)).between(fixed, moving)
