"""Displacement fields in image files.

ITK takes the voxels of such a file to be the whole transform, and nothing to move beyond them.
A record in the header, which other programs pass over, gives us back the rest.
"""

import base64
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from interpol.api import affine_grid
from interpol.io._files import RefusalError, extension, require, whole
from interpol.io._formats import itk, nifti
from interpol.io._formats.header import logged
from interpol.io._image import Geometry, Image, is_singular
from interpol.io._reading import read_image
from interpol.io._transform import ControlGrid, Transform, mapped_field
from interpol.io._transform_formats import (
    Source,
    describe,
    describe_images,
    described,
    fsl,
    with_images,
)
from interpol.io._writing import check_writable

_KEY = "interpol_transform"
_FSL_FIELD, _FSL_COEFFICIENTS, _TOPUP = 2006, (2007, 2008, 2009), (2016, 2017, 2018)
# These have the layout of ITK's fields and another meaning. Their intent names tell them apart.
_OTHERS = {b"Mapping": "SPM", b"NREG_TRANS": "NiftyReg"}
# MetaImage limits the length of a value.
_PIECE = 16000


def _is_nifti(path: Path) -> bool:
    return extension(path).startswith((".nii", ".hdr", ".img"))


def _nifti_facts(path: Path) -> tuple[int, str]:
    """The intent code and the record."""
    with logged("nibabel.global"), nifti.load(path) as image:  # `read_image` reports these.
        header = image.header
    if "intent_code" not in header:
        return 0, ""
    intent = int(header["intent_code"])
    if intent in _FSL_COEFFICIENTS:
        raise RefusalError(
            "these are FNIRT's coefficients; `fnirtfileutils --withaff` makes a field of them"
        )
    if intent in _TOPUP:
        raise RefusalError("this is topup's map of frequencies; its --dfout writes displacements")
    if tool := _OTHERS.get(header["intent_name"].item()):
        raise RefusalError(f"this is a deformation of {tool}'s, which is not read")
    texts = (part.content.decode(errors="replace") for part in header.extensions)
    return intent, next((text.removeprefix(_KEY) for text in texts if text.startswith(_KEY)), "")


def _itk_record(path: Path) -> str:
    reader = require("SimpleITK").ImageFileReader()
    with itk.plain_name(path) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
    keys = sorted(key for key in reader.GetMetaDataKeys() if key.startswith(_KEY))
    return "".join(map(reader.GetMetaData, keys))


def _checksum(field: Image) -> int:
    return zlib.crc32(field.data.contiguous().numpy(force=True).data)


def _record(transform: Transform, total: Image) -> str:
    facts = describe_images(transform) | {
        "matrix": transform.matrix[:-1].tolist(),
        "geometry": describe(total.geometry),
        "checksum": _checksum(total),
    }
    # A single field on the file's own voxels follows from them and the matrix.
    parts = [(getattr(field, "order", None), field.geometry) for field in transform.fields]
    if parts not in ([], [(None, total.geometry)]) or is_singular(transform.matrix):
        facts["fields"] = [
            [order, describe(geometry), base64.b64encode(_as_bytes(field)).decode()]
            for (order, geometry), field in zip(parts, transform.fields, strict=True)
        ]
    return json.dumps(facts, separators=(",", ":"))


def _as_bytes(field: Image) -> bytes:
    return field.data.float().numpy(force=True).astype("<f4").tobytes()


def _stored_field(order: int | None, place: list[Any], digits: str) -> Image:
    geometry = described(place)
    values = np.frombuffer(base64.b64decode(digits), "<f4").reshape(-1, *geometry.shape)
    return ControlGrid(values, geometry, order) if order else Image(values, geometry, ("vector",))


def _restore(total: Image, facts: dict[str, Any]) -> Transform:
    if "fields" in facts:
        return Transform(facts["matrix"], *(_stored_field(*part) for part in facts["fields"]))
    # x + total = matrix @ (x + field)
    back, geometry = Transform(facts["matrix"]).inverse().matrix, total.geometry
    field = mapped_field(total, back, geometry)
    shift = torch.tensor((back @ geometry.matrix - geometry.matrix)[:-1], dtype=total.data.dtype)
    field.data += affine_grid(shift, list(geometry.shape)).movedim(-1, 0)
    return Transform(facts["matrix"], field)


def read(source: Source) -> Transform:
    path = source.path
    intent, record = _nifti_facts(path) if _is_nifti(path) else (0, "")
    field = read_image(path, max_bytes=source.max_bytes)
    ndim = field.geometry.ndim
    if field.channels != ndim or not field.data.is_floating_point():
        raise RefusalError(
            f"this is not a displacement field, which in {ndim}-d has as many channels of floats; "
            f"it has {field.channels} of {field.data.dtype}"
        )
    if intent == _FSL_FIELD:
        return fsl.read_field(field, source)
    if "time" in field.axes:
        raise RefusalError(
            "this is a series of volumes, and not ITK's field of vectors; if FSL wrote it, "
            f"mark it with `fslmodhd {path.name} intent_code {_FSL_FIELD}`"
        )
    if extension(path) in (".nrrd", ".nhdr", ".mha", ".mhd"):
        record = _itk_record(path)
    facts = json.loads(record or "{}")
    # Another program may have changed the field or moved it, and kept its header.
    if facts and facts["checksum"] == _checksum(field):
        exact = described(facts["geometry"])
        if np.allclose(exact.matrix, field.geometry.matrix, 1e-6, 1e-4 * exact.spacing.min()):
            return with_images(_restore(field.with_data(field.data, exact), facts), facts)
    return Transform(None, field)


def write(transform: Transform, path: Path, geometry: Geometry) -> None:
    total = transform.to_field(geometry)
    check_writable(path, total)
    record = _record(transform, total)
    with whole(path) as partial:
        if _is_nifti(path):
            image, comment = nifti.to_nibabel(total), require("nibabel").nifti1.Nifti1Extension
            image.header.extensions.append(comment("comment", (_KEY + record).encode()))
            image.to_filename(partial)
        else:
            starts = range(0, len(record), _PIECE)
            itk.write(total, partial, {f"{_KEY}{i:012}": record[i : i + _PIECE] for i in starts})
