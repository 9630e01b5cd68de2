"""NRRD and MetaImage, through SimpleITK."""

import contextlib
import math
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interpol.io._files import PathLike, RefusalError, extension, require
from interpol.io._formats.header import (
    Header,
    note,
    notice,
    read_note,
    stored_type,
    to_array,
    with_note,
)
from interpol.io._image import Geometry, Image
from interpol.io._units import millimetres, seconds


@contextlib.contextmanager
def plain_name(path: Path, kind: str | None = None) -> Iterator[str]:
    """A name for the file that ITK takes: in UTF-8 (ASCII on Windows), and ending in `kind`."""
    name, kind = str(path), kind or extension(path)
    if os.name == "nt" and name.lower().endswith(kind):  # Windows ignores the case.
        name = name[: -len(kind)] + kind
    encoding = "ascii" if os.name == "nt" else "utf-8"
    if name.endswith(kind) and name.encode(encoding, errors="ignore").decode() == name:
        yield name
        return
    # Windows lets only administrators make symbolic links.
    link = shutil.copy if os.name == "nt" else os.symlink
    with tempfile.TemporaryDirectory() as folder:
        if kind in (".mhd", ".nhdr"):
            for sibling in path.parent.iterdir():  # The header names its data file.
                link(sibling.absolute(), Path(folder, sibling.name))
        alias = Path(folder, "interpol-input" + kind)
        link(path.absolute(), alias)
        yield str(alias)


@contextlib.contextmanager
def itk_errors(path: PathLike, action: str = "read") -> Iterator[None]:
    """Turns ITK's exception, whose last line is the cause, into one line."""
    try:
        yield
    except RuntimeError as error:
        last = str(error).partition("\nReason:")[0].strip().rpartition("\n")[2]
        cause = re.sub(r"^(ITK ERROR: \S+|sitk::ERROR:) ", "", last)
        if action == "read":
            message = f"{path}: the file is truncated, damaged or unsupported ({cause})"
            raise ValueError(message) from error
        raise OSError(f"{path}: cannot {action} it: {cause}") from error


def itk_geometry(image: Any) -> Geometry:
    """Of a SimpleITK image or reader. Its arrays have the axes in reverse."""
    size = image.GetSize()
    direction = np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing()
    return Geometry(size[::-1], None, image.GetOrigin(), direction[:, ::-1]).tagged(None, "mm")


def itk_array(image: Any) -> NDArray[Any]:
    array = require("SimpleITK").GetArrayFromImage(image)
    return np.moveaxis(array, -1, 0) if array.ndim > image.GetDimension() else array


def to_itk(image: Image) -> Any:
    """Time is the fourth axis of a series of volumes. Other leading axes are components."""
    geometry, array = image.geometry, to_array(image)
    if "time" in image.axes and geometry.ndim == 3:
        matrix = np.insert(np.insert(geometry.matrix, 0, 0, 1), 3, 0, 0)
        matrix[3, 0] = image.time_step or 1
        geometry = Geometry.from_matrix((len(array), *image.shape), matrix)
        array = array.swapaxes(0, 1)
    array = np.moveaxis(array.reshape(-1, *geometry.shape), 0, -1)
    vectors = array.shape[-1] > 1
    result = require("SimpleITK").GetImageFromArray(array if vectors else array[..., 0], vectors)
    result.SetSpacing(geometry.spacing[::-1].tolist())
    result.SetOrigin(geometry.origin.tolist())
    result.SetDirection(geometry.direction[:, ::-1].ravel().tolist())
    return result


def _fields(path: Path, nrrd: bool) -> tuple[dict[str, str], list[Path], int]:
    """The header's fields, which ITK hides, the data files that it names, and its length."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        lines = (line.decode(errors="replace").strip() for line in iter(file.readline, b""))
        for line in lines:
            key, _, value = line.partition(": " if nrrd else "=")
            fields[key := key.replace(" ", "").lower()] = value = value.strip()
            if key == "elementdatafile" or (nrrd and (not line or value.startswith("LIST"))):
                break
        else:
            if "datafile" not in fields:
                raise RefusalError("the header is truncated or damaged")
        source = fields.get("datafile", fields.get("elementdatafile", "local"))
        names = [] if source.lower() == "local" else [source]
        if source.startswith("LIST"):
            names = list(filter(None, lines))
        elif match := re.fullmatch(r"(.*%\d*d\S*) +(-?\d+) +(-?\d+) +(-?\d+).*", source):
            first, last, step = map(int, match.groups()[1:])
            names = [match[1] % i for i in range(first, last + np.sign(step), step)[:100_000]]
        return fields, [path.parent / name for name in names], file.tell()


def _check_data(
    path: Path, fields: dict[str, str], files: list[Path], start: int, size: int
) -> None:
    """ITK reads a MetaImage that is cut short as if it were whole."""
    if fields.get("binarydata", "true").lower() == "false":
        return
    found, start = 0, max(int(fields.get("headersize", 0)), 0 if files else start)
    for part in files or [path]:
        if fields.get("compresseddata", "").lower() != "true":
            found += part.stat().st_size - start
            continue
        with part.open("rb") as file:
            file.seek(start)
            stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
            while found <= size and (block := file.read(1 << 16)):
                found += len(stream.decompress(block))
    if found < size:
        raise RefusalError(f"the file is truncated: it has {found:,} of {size:,} bytes of voxels")


def _in_millimetres(path: Path, geometry: Geometry, stated: list[str]) -> Geometry:
    units = [unit for unit in stated if unit.strip("?") and not seconds(unit)] or ["mm"]
    if not all(factors := [millimetres(unit) or 0 for unit in units]):
        notice(path, f"the units {units} are not all known lengths, and are taken as millimetres")
        return geometry.tagged()
    scale = np.resize(factors, geometry.ndim)[:, None]
    return Geometry.from_matrix(geometry.shape, geometry.matrix[:-1] * scale).tagged(None, units[0])


def _meaning(kinds: list[str], dtype: np.dtype[Any]) -> str | None:
    """Of the components, from NRRD's kinds of axis."""
    if {"rgb-color", "rgba-color", "3-color"} & set(kinds):
        return "colour"
    if any("vector" in kind for kind in kinds):
        return None if dtype == np.uint8 else "vector"  # SimpleITK saves colours as vectors.
    return "channel" if kinds else None


def read(path: Path, series: str | None) -> Header:
    sitk = require("SimpleITK")
    with path.open("rb") as file:
        nrrd = file.read(4) == b"NRRD" or extension(path) in (".nrrd", ".nhdr")
    fields, files, start = _fields(path, nrrd)
    if not nrrd and not {"ndims", "dimsize", "elementtype"} <= fields.keys():
        raise RefusalError("the header is damaged: it needs NDims, DimSize and ElementType")
    for missing in (file for file in files if not file.exists()):
        raise FileNotFoundError(f"{path}: its data file {missing} does not exist")
    kind = (".nhdr" if files else ".nrrd") if nrrd else ".mhd" if files else ".mha"
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if nrrd else "MetaImageIO")
    with plain_name(path, kind) as alias, itk_errors(path):
        reader.SetFileName(alias)
        reader.ReadImageInformation()
    if not all(reader.GetSize()):
        raise RefusalError("the image has no voxels")
    dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
    geometry, components = itk_geometry(reader), reader.GetNumberOfComponents()
    size = math.prod(geometry.shape) * components * dtype.itemsize
    kinds = fields.get("kinds", "").lower().split()
    if "time" in kinds[:-1]:
        raise RefusalError("its time axis must be its last")
    ndim = min(geometry.ndim - ("time" in kinds), 3)
    times, step = math.prod(geometry.shape[:-ndim]), None
    units = re.findall(r'"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))
    if geometry.ndim > ndim:
        step, factor = geometry.spacing[-ndim - 1], seconds([None, *units][-1])
        step = None if step == 1 and not factor else step * (factor or 1)
        geometry = Geometry.from_matrix(geometry.shape[-ndim:], geometry.matrix[:ndim, -ndim - 1 :])
    geometry = _in_millimetres(path, geometry, units or fields.get("distanceunits", "").split())
    name = _meaning(kinds, dtype)

    def load() -> NDArray[Any]:
        if not nrrd:
            _check_data(path, fields, files, start, size)
        with plain_name(path, kind) as alias, itk_errors(path):
            reader.SetFileName(alias)
            return itk_array(reader.Execute()).reshape(components, times, -1).swapaxes(0, 1)

    axes = {"time": times, name: components}
    text = reader.GetMetaData("interpol") if reader.HasMetaDataKey("interpol") else None
    header = Header(geometry, axes, dtype, load, {"time_step": step}, files)
    return with_note(header, read_note(text))


def obstacle(kind: str, image: Image) -> str | None:
    return None


def write(image: Image, path: Path, keys: Mapping[str, str] = {}) -> None:
    """`keys` are further fields for the header."""
    result = to_itk(image)
    for key, value in {"interpol": note(image), **keys}.items():
        result.SetMetaData(key, value)
    try:
        require("SimpleITK").WriteImage(result, str(path))
        # ITK's writers may say nothing of a full disk.
        fields, _, start = _fields(path, extension(path) == ".nrrd")
        _check_data(path, fields, [], start, image.data.numel() * stored_type(image).itemsize)
    except (RuntimeError, ValueError) as error:
        raise OSError("it came out incomplete; is the disk full?") from error
