"""The table of image formats.

Each has a module with ``read(path, series) -> Header``. One that writes also has
``obstacle(kind, image)``, which says why it cannot hold an image, and ``write(image, path)``.
"""

import importlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch

from interpol.io._files import extension
from interpol.io._image import Geometry, Image


class Format(NamedTuple):
    module: str
    reads: str  # extensions
    writes: str = ""
    signature: bytes = b"(?!)"  # a pattern for a file's first bytes
    markers: str = ""  # the names of files, any of which marks a folder

    def load(self) -> Any:
        return importlib.import_module(f"{__name__}.{self.module}")


_TIFF = ".tif .tiff .ome.tif .ome.tiff"
FORMATS = (
    Format("dicom", ".dcm .dicom .ima", signature=rb".{128}DICM"),
    Format("nifti", ".nii .nii.gz .hdr .img .hdr.gz .img.gz .mgz .mgh", ".nii .nii.gz"),
    Format("itk", ".nrrd .nhdr .mha .mhd", ".nrrd .mha", rb"NRRD000"),
    Format("tiff", _TIFF, _TIFF, rb"II[*+]\0|MM\0[*+]"),
    Format("picture", ".png .jpg .jpeg .bmp", ".png .jpg .jpeg", rb"\x89PNG|\xff\xd8\xff"),
    Format("ome_zarr", ".zarr .ozx", markers="zarr.json .zgroup .zarray"),
)
_WRITERS = {kind: row for row in FORMATS for kind in row.writes.split()}


def reader(path: Path) -> Any:
    """The module for a file, by its contents and else by its name. DICOM often has neither."""
    if path.is_dir():
        found = [row for row in FORMATS if any((path / n).exists() for n in row.markers.split())]
        return (found or FORMATS)[0].load()
    if not path.is_file():
        raise ValueError(f"{path}: an image is read from a file, and this is a pipe or a device")
    with path.open("rb") as file:
        start = file.read(132)
    found = [row for row in FORMATS if extension(path) in row.reads.split()]
    if extension(path) not in (".img", ".img.gz"):  # These start with voxels.
        found = [row for row in FORMATS if re.match(row.signature, start, re.DOTALL)] or found
    if not found and not FORMATS[0].load().is_dicom(path):
        kinds = " ".join(row.reads for row in FORMATS)
        raise ValueError(f"{path}: its format is unknown; images are read from {kinds}")
    return (found or FORMATS)[0].load()


def writer(path: Path) -> Any:
    return _WRITERS[extension(path)].load()


def obstacle(path: Path | str, image: Image, geometry: Geometry | None = None) -> str | None:
    """Why a file of this name cannot hold the image, once on `geometry`, and which could."""
    kind = extension(Path(f"a{path}"))
    if geometry is not None:
        shape = *image.data.shape[: len(image.axes)], *geometry.shape
        image = image.with_data(torch.zeros((), dtype=image.data.dtype).expand(shape), geometry)
    if kind not in _WRITERS:
        return f"the name must end in one of {', '.join(_WRITERS)}"
    if image.geometry.ndim not in (2, 3):
        return f"only 2-d and 3-d images are written, and this is {image.geometry.ndim}-d"
    if image.data.is_complex():
        return "only real numbers are written, and this image is complex"
    if reason := _WRITERS[kind].load().obstacle(kind, image):
        kinds = ".png", ".nii.gz", ".nrrd", ".tif"
        fit = [k for k in kinds if not _WRITERS[k].load().obstacle(k, image)]
        return f"{reason}; use {' or '.join(fit)}"
    return None
