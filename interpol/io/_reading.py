"""Reads images, each through its format's module."""

from pathlib import Path

from interpol.io import _formats
from interpol.io._files import MAX_BYTES, PathLike, check_size, existing, reading
from interpol.io._formats.header import Header
from interpol.io._image import Geometry, Image


def read_header(path: PathLike, series: str | None = None) -> Header:
    path = existing(path)
    module = _formats.reader(Path(path))
    with reading(path):
        return module.read(path, series)


def read_geometry(path: PathLike, series: str | None = None) -> Geometry:
    """The geometry of an image file, from its header alone."""
    return read_header(path, series).geometry


def read_image(
    path: PathLike, series: str | None = None, max_bytes: int | None = MAX_BYTES
) -> Image:
    """Reads NIfTI, MGZ, NRRD, MetaImage, DICOM, TIFF, PNG, JPEG or OME-Zarr.

    The array has its slowest axis first: ``(z, y, x)``, or ``(row, column)``. Time, and then
    channels, colours or vector components, come before those if there is more than one.

    Args:
        path: a file, or a folder that holds a DICOM series or an OME-Zarr image.
        series: where there are several, the UID of a DICOM series or the number of a TIFF's.
        max_bytes: an image whose header claims more is refused unread. 4 GiB by default.
    """
    header = read_header(path, series)
    check_size(path, header.size * header.dtype.itemsize, max_bytes)
    if header.dtype.kind not in "biuf" or header.dtype.itemsize > 8:
        raise ValueError(f"{path}: the voxels must be real, of 64 bits at most, got {header.dtype}")
    axes = {name: length for name, length in header.axes.items() if length > 1}
    with reading(path):
        values = header.load().reshape(*axes.values(), *header.geometry.shape)
        return Image(values, header.geometry, list(axes), **header.details)
