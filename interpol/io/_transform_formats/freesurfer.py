"""FreeSurfer's linear transforms: `.lta`, `talairach.xfm` and `register.dat`."""

import re
from typing import Any

import numpy as np

from interpol.io import _text
from interpol.io._files import RefusalError, require
from interpol.io._image import Array, Geometry, as_matrix
from interpol.io._transform import Transform
from interpol.io._transform_formats import FLIP, REVERSE, Source, from_ras


def _geometry(volume: Any) -> Geometry | None:
    if not volume["valid"]:
        return None
    return Geometry.from_matrix(volume["volume"][::-1], FLIP @ volume.as_affine() @ REVERSE)


def read_lta(text: str, source: Source) -> list[Transform]:
    # nitransforms takes single spaces only, and stumbles on a space in a name.
    lines = [" ".join(line.replace("=", " = ").split()) for line in _text.lines(text, "#")]
    lines = [re.sub(r"^filename =.*", "filename = unused", line) for line in lines]
    if lines[0] not in ("type = 0", "type = 1"):
        raise RefusalError(f"an LTA of {lines[0]} is not read; lta_convert --outlta makes type 1")
    text = "\n".join(line for line in lines if not line.startswith(("subject", "fscale")))
    transforms = []
    for part in require("nitransforms.io.lta").FSLinearTransformArray.from_string(text).xforms:
        images = _geometry(part["dst"]), _geometry(part["src"])
        if lines[0] == "type = 0" and not all(images):
            raise RefusalError("it maps voxels, and its volume info is not valid")
        transforms.append(from_ras(part.to_ras()).between(*images))
    return transforms


def read_xfm(text: str, source: Source) -> list[Transform]:
    """MNI's format, which takes the moving image to the atlas."""
    text = " ".join(_text.lines(text, "%"))
    pattern = r"MNI Transform File\s*Transform_Type\s*=\s*Linear\s*;\s*Linear_Transform\s*=([^;]*);"
    if not (match := re.fullmatch(pattern, text)) or len(values := _text.numbers(match[1])) != 12:
        raise RefusalError("the file is truncated, or is not a single linear MNI transform")
    return [from_ras(as_matrix(np.reshape(values, (3, 4)))).inverse()]


def _to_tkregister(geometry: Geometry) -> Array:
    """From physical space to tkregister's, which is centred and takes every volume as coronal."""
    axes = np.array([[0, 0, -1], [1, 0, 0], [0, -1, 0]]) * geometry.spacing
    from_voxels = as_matrix(np.column_stack([axes, -axes @ geometry.shape / 2]))
    return from_voxels @ np.linalg.inv(geometry.matrix)


def read_dat(text: str, source: Source) -> list[Transform]:
    """A subject and three numbers, then the matrix from the anatomical to the moving image."""
    lines = _text.lines(text, "#")
    rows = [_text.numbers(line) for line in lines[4:8]]
    if [len(row) for row in rows] != [4] * 4:
        raise RefusalError("the file is truncated, or is not a register.dat")
    if lines[8:] != ["round"]:
        raise RefusalError(
            "it does not end in 'round', so its voxels lie otherwise; use lta_convert"
        )
    fixed, moving = (source.image(role, "a register.dat") for role in ("fixed", "moving"))
    matrix = np.linalg.solve(_to_tkregister(moving), as_matrix(rows) @ _to_tkregister(fixed))
    return [Transform(matrix).between(fixed, moving)]
