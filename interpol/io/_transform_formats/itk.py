"""ITK's and ANTs' text, MATLAB and HDF5 files.

Each is a list of entries: a class, its parameters and its fixed parameters. SimpleITK reads only
the first of a list and trusts the number of parameters, so it gets one checked entry at a time.
"""

import functools
import json
import re
import struct
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from interpol.io import _text
from interpol.io._files import RefusalError, check_size, require
from interpol.io._formats.itk import to_itk
from interpol.io._image import Geometry, Image
from interpol.io._transform import ControlGrid, Transform, mapped_field
from interpol.io._transform_formats import Source, describe_images, with_images

_HEADING = "#Insight Transform File V1.0\n"
_AFFINE = "Affine MatrixOffsetBase ScalableAffine FixedCenterOfRotationAffine Rigid3D"
# The linear classes, by how many parameters they have in 2-d and in 3-d.
_LINEAR = {
    name: counts
    for names, counts in {
        _AFFINE: (6, 12),
        "CenteredAffine": (8, 15),
        "Identity": (0, 0),
        "Translation Scale ScaleLogarithmic Versor": (2, 3),
        "Rigid2D Euler2D Euler3D VersorRigid3D": (3, 6),
        "Similarity2D Similarity3D QuaternionRigid": (4, 7),
        "CenteredRigid2D CenteredEuler3D ScaleVersor3D": (5, 9),
        "CenteredSimilarity2D ComposeScaleSkewVersor3D": (6, 12),
        "ScaleSkewVersor3D": (0, 15),
    }.items()
    for name in names.split()
}


class Entry(NamedTuple):
    kind: str  # such as AffineTransform_double_3_3
    parameters: Any
    fixed: Any


def _linear(entry: Entry, name: str, ndim: int) -> Transform:
    if len(entry.parameters) != (count := _LINEAR[name][ndim - 2]):
        hint = ": the matrix by rows, then the translation" if name in _AFFINE.split() else ""
        raise RefusalError(
            f"{entry.kind} has {count} parameters{hint}; the file gives {len(entry.parameters)}"
        )
    fixed = list(entry.fixed)
    if name in ("Identity", "Translation"):
        fixed = []
    elif not fixed and (name.startswith("Centered") or name in ("Scale", "ScaleLogarithmic")):
        fixed = [0] * ndim  # Old versions of ITK write no centre for these.
    elif len(fixed) not in (ndim, ndim + ("Euler3D" in name)):
        raise RefusalError(f"the centre of {entry.kind} has {len(fixed)} numbers, not {ndim}")
    if not np.isfinite([*entry.parameters, *fixed]).all():
        raise RefusalError("the transform holds NaN or infinite numbers")
    suffix = f"Transform_double_{ndim}_{ndim}"
    entry = Entry(("Affine" if name in _AFFINE.split() else name) + suffix, entry.parameters, fixed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "entry.tfm")
        # Inside a composite, SimpleITK also takes the classes that it has no wrapper for.
        path.write_text(f"{_HEADING}Transform: Composite{suffix}\n{_as_text(entry)}")
        stored = require("SimpleITK").ReadTransform(str(path))
    origin, *ends = (stored.TransformPoint(p) for p in np.eye(ndim + 1, ndim, -1).tolist())
    return Transform(np.column_stack([np.subtract(ends, origin).T, origin]))


def lattice(size: Any, origin: Any, spacing: Any, direction: Any) -> Geometry:
    """From ITK's description, in which x comes first."""
    axes = np.reshape(direction, (len(size), len(size))) * spacing
    return Geometry(np.round(size[::-1]).astype(int), None, origin, axes[:, ::-1])


def convert(entry: Entry) -> Transform:
    """An entry that is not a composite."""
    match = re.fullmatch(r"(\w+?)_(?:double|float)_([23])_\2(?:_(\d))?", entry.kind)
    name, ndim = (match[1].replace("Transform", ""), int(match[2])) if match else ("", 0)
    if name in _LINEAR:
        return _linear(entry, name, ndim)
    spline = name in ("BSpline", "BSplineDeformable")
    if not match or not (spline or name.endswith("DisplacementField")):
        raise RefusalError(
            f"{entry.kind} is not a 2-d or 3-d linear transform, displacement field or B-spline"
        )
    size, origin, spacing, *direction = np.reshape(entry.fixed, (-1, ndim))
    geometry = lattice(size, origin, spacing, direction or np.eye(ndim))
    values = np.array(entry.parameters, float)
    if len(values) != (count := ndim * np.prod(geometry.shape)):
        raise RefusalError(f"{entry.kind} has {count} parameters; the file gives {len(values)}")
    if spline:
        values = values.reshape(ndim, *geometry.shape)
        return Transform(None, ControlGrid(values, geometry, int(match[3] or 3)))
    vectors = np.moveaxis(values.reshape(*geometry.shape, ndim), -1, 0)
    return Transform(None, Image(vectors, geometry, ("vector",)))


def _combine(entries: list[Entry]) -> list[Transform]:
    """Entries are the parts of a composite, or else one for each volume."""
    parts = [convert(entry) for entry in entries if not entry.kind.startswith("Composite")]
    if not parts:
        raise RefusalError("the file is truncated: it holds no transform")
    # Slicer's and BRAINSFit's old files have the "bulk" transform of a B-spline after it.
    if len(parts) == 2 and entries[0].kind.startswith("BSplineDeformable"):
        return [added(*parts)]
    if entries[0].kind.startswith("Composite"):
        return [functools.reduce(Transform.then, reversed(parts))]  # ITK applies the last first.
    return parts


def added(first: Transform, second: Transform) -> Transform:
    """The transform whose displacement is the sum of both."""
    if len(first.fields + second.fields) > 1:
        raise RefusalError("two B-splines whose displacements are added cannot be read")
    matrix = first.matrix + second.matrix - np.eye(first.ndim + 1)
    fields = [
        mapped_field(field, np.linalg.solve(matrix, part.matrix), field.geometry)
        for part in (first, second)
        for field in part.fields
    ]
    return Transform(matrix, *fields)


def read_text(text: str, source: Source) -> list[Transform]:
    found: list[dict[str, list[str]]] = []
    key = ""
    for line in _text.lines(text, "#"):
        tag, colon, value = (part.strip() for part in line.partition(":"))
        if colon and tag == "Transform":
            found.append({})
        if not found or (colon and tag in found[-1]):
            raise RefusalError(f"expected 'Transform:' before {line[:40]!r}")
        # A line without a tag goes on from the one above, as in a matrix typed by rows.
        key = tag if colon else key
        found[-1].setdefault(key, []).append(value if colon else line)
    entries = []
    for parts in found:
        tags = {key: " ".join(values) for key, values in parts.items()}
        composite = tags["Transform"].startswith("Composite")
        for missing in () if composite else {"Parameters", "FixedParameters"} - tags.keys():
            raise RefusalError(f"the file is truncated: {tags['Transform']} has no {missing}")
        values = (_text.numbers(tags.get(key, "")) for key in ("Parameters", "FixedParameters"))
        entries.append(Entry(tags["Transform"], *values))
    facts = json.loads(match[1]) if (match := re.search(r"#.* interpol (\{.*\})", text)) else {}
    return [with_images(transform, facts) for transform in _combine(entries)]


def read_matlab(data: bytes) -> list[Transform]:
    """Version 4 of MATLAB's format: vectors, each after five integers and its name."""
    if data.startswith(b"MATLAB"):
        raise RefusalError("this is a MATLAB workspace, such as SPM's, and not ITK's .mat")
    vectors, start = [], 0
    while start < len(data):
        order = ">" if data[start + 2] else "<"
        code, rows, columns, _, length = struct.unpack_from(order + "5I", data, start)
        name = data[start + 20 : start + 19 + length].decode()
        dtype, start = order + ("f4" if code % 100 else "f8"), start + 20 + length
        vectors.append((name, values := np.frombuffer(data, dtype, rows * columns, start)))
        start += values.nbytes
    pairs = zip(vectors[::2], vectors[1::2], strict=True)
    return _combine([Entry(kind, values, fixed) for (kind, values), (_, fixed) in pairs])


def read_hdf5(source: Source) -> list[Transform]:
    entries, claimed = [], 0
    with require("h5py").File(source.path, "r") as file:
        if "TransformGroup" not in file:
            raise RefusalError("this HDF5 file holds no transform of ITK's")
        for i in range(len(file["TransformGroup"])):
            # ITK 4 misspelt the names.
            group = {
                k.replace("Tranf", "Transf"): v for k, v in file[f"TransformGroup/{i}"].items()
            }
            kind = group["TransformType"].asstr()[0]
            names = () if kind.startswith("Composite") else ("Parameters", "FixedParameters")
            parts = [group["Transform" + name] for name in names]
            claimed += sum(8 * part.size for part in parts)
            check_size(source.path, claimed, source.max_bytes)
            entries.append(Entry(kind, *([part[()] for part in parts] or [(), ()])))
    return _combine(entries)


def _as_text(entry: Entry) -> str:
    parameters, fixed = (" ".join(map(repr, map(float, values))) for values in entry[1:])
    return f"Transform: {entry.kind}\nParameters: {parameters}\nFixedParameters: {fixed}\n"


def write_text(transforms: Sequence[Transform], path: Path) -> None:
    """Linear transforms. The moving image's geometry goes on a line that is a comment anyway."""
    facts = describe_images(transforms[0].between(None, transforms[0].moving))
    text = [_HEADING]
    for i, transform in enumerate(transforms):
        matrix, ndim = transform.matrix[:-1], transform.ndim
        parameters = [*matrix[:, :-1].ravel(), *matrix[:, -1]]
        entry = Entry(f"AffineTransform_double_{ndim}_{ndim}", parameters, [0] * ndim)
        remark = f" interpol {json.dumps(facts)}" if facts and not i else ""
        text.append(f"#Transform {i}{remark}\n{_as_text(entry)}")
    path.write_text("".join(text), newline="\n")


def write_binary(transform: Transform, path: Path) -> None:
    sitk, matrix = require("SimpleITK"), transform.matrix
    parts = [sitk.AffineTransform(matrix[:-1, :-1].ravel().tolist(), matrix[:-1, -1].tolist())]
    for field in reversed(transform.fields):
        vectors = field.data.double()
        if isinstance(field, ControlGrid):
            images = [to_itk(Image(values, field.geometry)) for values in vectors]
            parts.append(sitk.BSplineTransform(images, field.order))
        else:
            parts.append(sitk.DisplacementFieldTransform(to_itk(Image(vectors, field.geometry))))
    sitk.WriteTransform(sitk.CompositeTransform(parts) if transform.fields else parts[0], str(path))
