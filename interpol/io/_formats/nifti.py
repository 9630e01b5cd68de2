"""NIfTI-1 and -2, Analyze and FreeSurfer's MGH, through nibabel."""

import contextlib
import gzip
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interpol.io._files import RefusalError, extension, require
from interpol.io._formats.header import (
    Header,
    logged,
    meaning,
    note,
    notice,
    read_note,
    stored_type,
    to_array,
    with_note,
)
from interpol.io._image import Array, Geometry, Image, is_sheared, lifted
from interpol.io._units import millimetres, seconds

_RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
_DISPLACEMENT, _VECTOR, _RGB, _RGBA = 1006, 1007, 2003, 2004  # intent codes
_COMMENT = 6  # the code of a header extension


@contextlib.contextmanager
def load(path: Path, checksum: bool = False) -> Iterator[Any]:
    """The nibabel image. With `checksum`, a compressed file is then read to its end."""
    nibabel = require("nibabel")
    if extension(path).startswith((".hdr", ".img")):
        yield nibabel.load(path, mmap=False)
        return
    # The contents decide, since files are often named .nii.gz and not compressed, or the reverse.
    with path.open("rb") as raw:
        compressed = raw.peek(2).startswith(b"\x1f\x8b")
        file: Any = gzip.GzipFile(fileobj=raw) if compressed else raw
        second = nibabel.Nifti2Header.may_contain_header(file.read(540))
        kind = nibabel.Nifti2Image if second else nibabel.Nifti1Image
        kind = nibabel.MGHImage if extension(path) in (".mgz", ".mgh") else kind
        file.seek(0)
        yield kind.from_file_map(kind.make_file_map({"image": file}), mmap=False)
        while checksum and compressed and file.read(1 << 20):
            pass


def _check_forms(path: Path, nifti: Any, shape: tuple[int, ...]) -> None:
    header = nifti.header
    if not header["sform_code"] and not header["qform_code"]:
        notice(path, "the header states no orientation; nibabel's guess is used, and ITK's differs")
    elif header["sform_code"] and header["qform_code"]:
        corners = np.array(list(itertools.product(*[(0, n - 1) for n in shape], [1])))
        with contextlib.suppress(ValueError):  # nibabel refuses an impossible quaternion.
            apart = np.linalg.norm(corners @ (header.get_qform() - nifti.affine).T, axis=1).max()
            # A float32 quaternion alone can move a far corner by a fifth of a voxel.
            if apart > 0.25 * np.linalg.norm(nifti.affine[:3, :3], axis=0).min():
                message = f"the sform and the qform are up to {apart:.3g} apart; the sform is used"
                notice(path, f"{message}, as in nibabel, where ITK would take the qform")


def _geometry(affine: Array, shape: tuple[int, ...], flat: bool) -> Geometry:
    """A `flat` image is 2-d if it lies in the plane of x and y."""
    matrix = (_RAS_TO_LPS @ affine)[:3, [2, 1, 0, 3]]
    if flat and np.abs(matrix[2, 1:3]).max() < 1e-6 * np.abs(matrix[:2, 1:3]).max():
        return Geometry.from_matrix(shape[1::-1], matrix[:2, 1:])
    return Geometry.from_matrix(shape[::-1], matrix)


def _is_picture(geometry: Geometry) -> bool:
    return geometry == Geometry(geometry.shape[-2:])


def _time_step(path: Path, step: float, unit: str) -> float | None:
    if not 0 < step < math.inf or (unit == "unknown" and step == 1):
        return None
    if unit == "unknown" and step > 100:
        notice(path, f"the time step of {step:g} has no unit, and is taken as milliseconds")
        unit = "msec"
    return float(f"{step * (seconds(unit) or 1):.7g}")


def _units(header: Any) -> tuple[str, str]:
    """Of length and of the fourth axis. Unlike nibabel's own method, this takes any code."""
    names, code = require("nibabel").nifti1.unit_codes.label, int(header["xyzt_units"])
    return names.get(code & 7, "unknown"), names.get(code & 56, "unknown")


def read(path: Path, series: str | None) -> Header:
    nibabel = require("nibabel")
    with logged("nibabel.global", path), load(path) as nifti:
        header, proxy = nifti.header, nifti.dataobj
    if min(nifti.shape, default=0) < 1:
        raise RefusalError("the image has no voxels")
    sizes = tuple(map(int, (*nifti.shape, 1, 1, 1)))
    shape, times, components = sizes[:3], sizes[3], math.prod(sizes[4:])
    intent, space, facts = 0, None, dict[str, Any]()
    length, time = "mm", "msec" if isinstance(nifti, nibabel.MGHImage) else "unknown"
    if isinstance(nifti, nibabel.Nifti1Pair):
        intent, (length, time) = int(header["intent_code"]), _units(header)
        if 3000 <= intent < 3100:
            raise RefusalError("this is CIFTI, whose values lie on surfaces and not on a grid")
        if intent in (_DISPLACEMENT, _VECTOR) and len(nifti.shape) == 4:  # It should be 5-d.
            times, components = 1, times
        space = int(header["sform_code"] or header["qform_code"]) or None
        for part in header.extensions:
            facts |= read_note(part.content) if part.get_code() == _COMMENT else {}
        _check_forms(path, nifti, shape)

    # As in ITK, a single slice of vectors is 2-d.
    flat = len(nifti.shape) < 3 or (components > 1 and shape[2] == times == 1)
    if "shape" in facts and shape[2] == 1:
        flat = len(facts["shape"]) - len(facts["axes"]) == 2
    geometry = _geometry(np.diag([millimetres(length) or 1] * 3 + [1]) @ nifti.affine, shape, flat)
    # With no unit, only a picture's own grid of whole pixels is taken to be in pixels.
    unit = length if length != "unknown" else "pixel" if _is_picture(geometry) else None

    stored = nifti.get_data_dtype()
    scaled = (proxy.slope, proxy.inter) != (1, 0) and not stored.names
    dtype = np.promote_types(stored, np.float32) if scaled else stored
    name: str | None = "channel"
    if stored.names or (intent, components) in ((_RGB, 3), (_RGBA, 4)):
        name, components = "colour", len(stored.names or ()) or components
    elif intent in (_DISPLACEMENT, _VECTOR):
        name = None if dtype == np.uint8 else "vector"  # SimpleITK saves colours as vectors.

    def values() -> NDArray[Any]:
        with logged("nibabel.global"), load(path, checksum=True) as nifti:
            array = np.asarray(nifti.dataobj, dtype).T
        if stored.names:
            array = np.stack([array[field] for field in stored.names])
        array = array.reshape(components, times, -1).swapaxes(0, 1)
        if intent == _DISPLACEMENT and components in (2, 3):  # These are RAS, as ITK knows.
            array = array * np.array([[-1], [-1], [1]], np.int8)[:components]
        return array

    spectral = time in ("hz", "ppm", "rads") and components == 1
    step = _time_step(path, float(header.get_zooms()[3]), time) if times > 1 else None
    result = Header(
        geometry.tagged(space, unit),
        {"channel": times} if spectral else {"time": times, name: components},
        np.dtype(np.uint8) if stored.names else dtype,
        values,
        {"time_step": None if spectral else step},
        [Path(part.filename) for part in nifti.file_map.values() if part.filename],
    )
    return with_note(result, facts)


def obstacle(kind: str, image: Image) -> str | None:
    # A displacement field is written for ITK to read.
    vectors = meaning(image) in ("vector", None) and image.data.is_floating_point()
    if vectors and image.channels == image.components == image.geometry.ndim:
        if is_sheared(image.geometry):
            return "ITK cannot read a field with sheared axes from NIfTI"
        if image.shape[:-2] == (1,):
            return "ITK reads a single slice of vectors in NIfTI as 2-d"
    return None


def _needs_note(image: Image, vectors: bool) -> bool:
    """Whether the header alone would be read as something else."""
    flat_series = "time" in image.axes and image.geometry.ndim == 2
    one_slice = vectors and image.shape[:-2] == (1,)
    implied = None if stored_type(image) == np.uint8 else "vector"
    misnamed = vectors and meaning(image) not in (None, implied)
    in_pixels = image.geometry.file_unit == "pixel" and not _is_picture(image.geometry)
    tables = image.palette is not None or image.lookup is not None
    return flat_series or one_slice or misnamed or in_pixels or tables


def to_nibabel(image: Image) -> Any:
    nibabel, geometry = require("nibabel"), lifted(image.geometry, 3)
    array = to_array(image).reshape(-1, image.components, *geometry.shape).swapaxes(0, 1)
    rgb = meaning(image) == "colour" and image.components > 2 and stored_type(image) == np.uint8
    vectors = image.components > 1 and not rgb
    if rgb:
        fields = np.dtype([(name, np.uint8) for name in "RGBA"[: len(array)]])
        array = np.ascontiguousarray(np.moveaxis(array, 0, -1)).view(fields)[None, ..., 0]
    ndim = 5 if vectors else 4 if "time" in image.axes else image.geometry.ndim
    # The transpose is in the file's order, so nibabel copies nothing.
    array = array.reshape(array.shape[-ndim:]).T
    affine = _RAS_TO_LPS @ geometry.matrix[:, [2, 1, 0, 3]]
    kind = nibabel.Nifti1Image if max(array.shape) < 2**15 else nibabel.Nifti2Image
    nifti = kind(array, affine, dtype=array.dtype)
    nifti.set_sform(affine, geometry.space or 1)
    # A qform holds no shear, and a wrong one would mislead ITK.
    nifti.set_qform(affine, 0 if is_sheared(geometry) else geometry.space or 1)
    header = nifti.header
    header["pixdim"][4] = image.time_step or 1
    length = "unknown" if geometry.file_unit == "pixel" else "mm"
    header.set_xyzt_units(length, "sec" if image.time_step else "unknown")
    header.set_intent(_VECTOR if vectors else 0)
    if _needs_note(image, vectors):
        header.extensions.append(nibabel.nifti1.Nifti1Extension(_COMMENT, note(image).encode()))
    return nifti


def write(image: Image, path: Path) -> None:
    # nibabel's `to_filename` leaves the file open when the disk is full.
    with require("nibabel.openers").ImageOpener(path, "wb") as file:
        to_nibabel(image).to_stream(file)
