"""Reads images: through SimpleITK, except where it would lose something."""

import contextlib
import math
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from interpol.io._files import (
    MAX_BYTES,
    PathLike,
    check_size,
    existing,
    extension,
    itk_errors,
    plain_name,
    require,
)
from interpol.io._image import Geometry, Image


class Header(NamedTuple):
    geometry: Geometry
    channels: int
    itemsize: int
    load: Callable[[], NDArray[Any]]  # The values, in the order (channels, *shape).


def itk_geometry(image: Any) -> Geometry:
    """Of a SimpleITK image or reader. Its arrays have the axes in reverse."""
    size = image.GetSize()
    direction = np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing()
    return Geometry(size[::-1], None, image.GetOrigin(), direction[:, ::-1])


def itk_array(image: Any) -> NDArray[Any]:
    array = require("SimpleITK").GetArrayFromImage(image)
    return np.moveaxis(array, -1, 0) if array.ndim > image.GetDimension() else array


def _itk_header(path: Path) -> Header:
    sitk = require("SimpleITK")
    reader = sitk.ImageFileReader()
    with plain_name(path) as name, itk_errors(path):
        reader.SetFileName(name)
        reader.ReadImageInformation()
        itemsize = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()

    def load() -> NDArray[Any]:
        with plain_name(path) as name, itk_errors(path):
            return itk_array(sitk.ReadImage(name))

    if not all(reader.GetSize()):
        raise ValueError(f"{path}: the image has no voxels")
    return Header(itk_geometry(reader), reader.GetNumberOfComponents(), itemsize, load)


def _nifti_header(path: Path) -> Header:
    """ITK reads a NaN as 0 and a truncated file as whole, so nibabel gives the values."""
    nibabel = require("nibabel")
    damage = (
        *(EOFError, OSError, ValueError, zlib.error),
        *(nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError),
    )
    try:
        with plain_name(path) as name, nibabel.imageglobals.LoggingOutputSuppressor():
            nifti = nibabel.load(name, mmap=False)
    except damage as error:
        raise ValueError(f"{path}: the NIfTI header is truncated or damaged") from error
    if min(nifti.shape, default=0) < 1:
        raise ValueError(f"{path}: the image has no voxels")
    itk: Header | None
    try:
        # ITK's choice between the header's two matrices is the one that its users will see.
        itk = _itk_header(path)
    except ValueError:  # NIfTI-2, or sheared axes
        ras = nifti.affine[:, [2, 1, 0, 3]]
        geometry = Geometry.from_matrix((*nifti.shape, 1, 1)[2::-1], ras * [[-1], [-1], [1], [1]])
        channels = math.prod(nifti.shape[3:])
        itk = None
    else:
        geometry, channels = itk.geometry, itk.channels
    scaled = (nifti.dataobj.slope, nifti.dataobj.inter) != (1, 0)
    stored = nifti.get_data_dtype()
    dtype = np.promote_types(stored, np.float32) if scaled and not stored.names else stored

    def load() -> NDArray[Any]:
        try:
            with plain_name(path) as name, nibabel.imageglobals.LoggingOutputSuppressor():
                values = np.asarray(nibabel.load(name, mmap=False).dataobj, dtype).T
        except damage as error:
            raise ValueError(f"{path}: the file is truncated or damaged") from error
        # ITK knows the layout of colours, and which vectors are stored in RAS.
        return itk.load() if itk and channels > 1 else values

    return Header(geometry, channels, dtype.itemsize // len(stored.names or [0]), load)


def _picture_header(path: Path) -> Header:
    """ITK cannot read grey with alpha, which becomes RGBA here."""
    pillow = require("PIL.Image")
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with pillow.open(path) as picture:
            if picture.mode == "LA":
                return Header(
                    Geometry(picture.size[::-1]), 4, 1, lambda: _read_pixels(path, "RGBA")
                )
    return _itk_header(path)


def _jpeg_header(path: Path) -> Header:
    """ITK fills what is missing from a truncated JPEG with grey, so Pillow gives the values."""
    try:
        require("PIL.JpegImagePlugin").JpegImageFile(path).close()
    except (OSError, SyntaxError) as error:
        raise ValueError(f"{path}: the JPEG header is truncated or damaged") from error
    header = _itk_header(path)
    mode = "L" if header.channels == 1 else "RGB"
    return header._replace(channels=len(mode), load=lambda: _read_pixels(path, mode))


def _read_pixels(path: Path, mode: str) -> NDArray[Any]:
    pillow = require("PIL.Image")
    try:
        with pillow.open(path) as picture:
            return np.moveaxis(np.atleast_3d(np.array(picture.convert(mode))), -1, 0)
    except pillow.DecompressionBombError as error:
        raise ValueError(f"{path}: {error}") from error
    except OSError as error:
        raise ValueError(f"{path}: the file is truncated or damaged") from error


def _series_files(folder: Path, series: str | None) -> list[Path]:
    reader = require("SimpleITK").ImageSeriesReader
    with itk_errors(folder):
        found = {
            uid: [Path(name) for name in reader.GetGDCMSeriesFileNames(str(folder), uid)]
            for uid in reader.GetGDCMSeriesIDs(str(folder))
        }
    listed = {file.name for files in found.values() for file in files}
    for file in sorted(folder.iterdir()):
        if extension(file) == ".dcm" and file.name not in listed and file.name[0] != ".":
            raise ValueError(f"{file}: the file is truncated, damaged or not a DICOM image")
    if not found:
        raise ValueError(f"{folder}: this folder holds no DICOM series")
    if series not in found and (series is not None or len(found) > 1):
        raise ValueError(f"{folder}: choose one of its DICOM series: {', '.join(found)}")
    return found[series or next(iter(found))]


def _series_header(folder: Path, series: str | None) -> Header:
    slices = [_itk_header(file) for file in _series_files(folder, series)]
    first = slices[0].geometry
    if len(slices) == 1:
        return slices[0]
    if any(s.geometry.shape != (1, *first.shape[1:]) for s in slices) or not all(
        np.allclose(s.geometry.matrix[:, 1:3], first.matrix[:, 1:3], atol=1e-3) for s in slices
    ):
        raise ValueError(f"{folder}: the slices differ in size or orientation")
    # The step comes from the positions, which also hold a gantry's tilt.
    steps = np.diff([s.geometry.origin for s in slices], axis=0)
    matrix = first.matrix.copy()
    matrix[:3, 0] = steps.mean(0)
    if not np.abs(steps - matrix[:3, 0]).max() < 0.1 * np.linalg.norm(matrix[:3, 0]):
        raise ValueError(f"{folder}: the slices are unevenly spaced; one is missing or repeated")

    def load() -> NDArray[Any]:
        return np.concatenate([s.load() for s in slices], -3)

    geometry = Geometry.from_matrix((len(slices), *first.shape[1:]), matrix)
    return Header(geometry, slices[0].channels, max(s.itemsize for s in slices), load)


def _header(path: PathLike, series: str | None) -> Header:
    path = existing(path)
    if path.is_dir():
        return _series_header(path, series)
    if extension(path) in (".nii", ".nii.gz", ".hdr", ".img"):
        header = _nifti_header(path)
    elif extension(path) in (".jpg", ".jpeg"):
        header = _jpeg_header(path)
    elif extension(path) in (".png", ".tif", ".tiff"):
        header = _picture_header(path)
    else:
        header = _itk_header(path)
    shape, matrix = header.geometry.shape, header.geometry.matrix
    if len(shape) > 3:  # Time points become channels.
        geometry = Geometry.from_matrix(shape[-3:], matrix[:3, -4:])
        return header._replace(geometry=geometry, channels=header.channels * math.prod(shape[:-3]))
    return header


def read_geometry(path: PathLike, series: str | None = None) -> Geometry:
    """The geometry of an image file, from its header alone."""
    return _header(path, series).geometry


def read_image(
    path: PathLike, series: str | None = None, max_bytes: int | None = MAX_BYTES
) -> Image:
    """Reads NIfTI, NRRD, MetaImage, DICOM, PNG, JPEG or TIFF.

    The array is as stored, slowest axis first: ``(z, y, x)``, or ``(row, column)``. Colours,
    vector components and time points are channels.

    Args:
        path: a file, or a folder that holds a DICOM series.
        series: the UID of the series, where the folder holds several.
        max_bytes: an image whose header claims more is refused unread. 4 GiB by default.
    """
    geometry, channels, itemsize, load = _header(path, series)
    check_size(path, math.prod(geometry.shape) * channels * itemsize, max_bytes)
    values = load()
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{path}: the voxels must be real numbers, got {values.dtype}")
    shape = geometry.shape if channels == 1 else (channels, *geometry.shape)
    return Image(values.reshape(shape), geometry)
