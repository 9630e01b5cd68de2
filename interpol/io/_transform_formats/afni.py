"""AFNI's `.aff12.1D` matrices: one line for each volume."""

import warnings

import numpy as np

from interpol.io import _text
from interpol.io._files import RefusalError, require
from interpol.io._image import as_matrix
from interpol.io._transform import Transform
from interpol.io._transform_formats import Source, from_ras, to_nibabel


def read_text(text: str, source: Source) -> list[Transform]:
    rows = [_text.numbers(line) for line in _text.lines(text, "#")]
    lengths = [len(row) for row in rows]
    if "3dAllineate parameters" in text or source.path.name.lower().endswith("param.1d"):
        raise RefusalError("these are 3dAllineate's parameters; -1Dmatrix_save writes its matrix")
    if lengths in ([4] * 3, [4] * 4):  # As cat_matvec prints one.
        matrices = [np.array(rows)]
    elif set(lengths) == {12}:
        matrices = list(np.reshape(rows, (-1, 3, 4)))
    else:
        raise RefusalError("the file is truncated, or is not AFNI's: 12 numbers on each line")
    # AFNI's coordinates leave out each image's obliquity. A series is aligned to its own volumes.
    source = source._replace(fixed=source.fixed or (source.moving if matrices[1:] else None))
    images = {}
    for role, name in ("fixed", "reference"), ("moving", "moving"):
        if getattr(source, role):
            images[name] = to_nibabel(source.image(role, "an AFNI matrix"))
        else:
            message = f"the {role} image was not given, and is taken not to be oblique"
            warnings.warn(f"{source.path}: {message}", stacklevel=2)
    stored = require("nitransforms.io.afni").AFNILinearTransform
    return [from_ras(stored(as_matrix(matrix)).to_ras(**images)) for matrix in matrices]
