"""Writes images through SimpleITK."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from interpol.io._files import PathLike, extension, itk_errors, require, whole
from interpol.io._image import Geometry, Image, is_sheared
from interpol.io._reading import read_image

VOLUMES = (".nii", ".nii.gz", ".nrrd", ".mha")
_PICTURES = {
    ".png": (torch.uint8, torch.uint16),
    ".jpg": (torch.uint8,),
    ".tif": (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.float32),
}
_PICTURES |= {".jpeg": _PICTURES[".jpg"], ".tiff": _PICTURES[".tif"]}


def _stored(dtype: torch.dtype) -> torch.dtype:
    narrow = {torch.bool: torch.uint8, torch.float16: torch.float32, torch.bfloat16: torch.float32}
    return narrow.get(dtype, dtype)


def to_itk(image: Image) -> Any:
    geometry = image.geometry
    array = image.data.detach().cpu().to(_stored(image.data.dtype)).numpy()
    array = np.moveaxis(array, 0, -1) if image.channels > 1 else array.reshape(image.shape)
    result = require("SimpleITK").GetImageFromArray(array, image.channels > 1)
    result.SetSpacing(geometry.spacing[::-1].tolist())
    result.SetOrigin(geometry.origin.tolist())
    result.SetDirection(geometry.direction[:, ::-1].ravel().tolist())
    return result


def obstacle(kind: str, geometry: Geometry, dtype: torch.dtype, channels: int) -> str | None:
    """Why files with an extension cannot hold such an image, if they cannot."""
    if kind not in (*VOLUMES, *_PICTURES):
        return f"the name must end in one of {', '.join([*VOLUMES, *_PICTURES])}"
    if geometry.ndim not in (2, 3):
        return f"only 2-d and 3-d images are written, and this is {geometry.ndim}-d"
    if kind.startswith(".nii") and is_sheared(geometry):
        return "ITK's NIfTI cannot hold sheared axes; use .nrrd"
    vectors = channels > 1 and dtype.is_floating_point
    if kind.startswith(".nii") and vectors and geometry.shape[:-2] == (1,):
        return "ITK reads a single slice of vectors in NIfTI as 2-d; use .nrrd"
    if kind in _PICTURES:
        if _stored(dtype) not in _PICTURES[kind]:
            return f"{kind} cannot hold {str(dtype).removeprefix('torch.')}; use .nii.gz or .nrrd"
        if channels not in ((1, 3) if kind.startswith(".j") else (1, 3, 4)):
            return f"{kind} cannot hold {channels} channels; use .nii.gz or .nrrd"
        if geometry.shape[:-2] not in ((), (1,)) and not kind.startswith(".tif"):
            return f"{kind} cannot hold a volume; use .nii.gz or .nrrd"
    return None


def write_image(image: Image, path: PathLike) -> None:
    """Writes NIfTI, NRRD, MetaImage, PNG, JPEG or TIFF, whole or not at all.

    The last three keep no origin and no direction.
    """
    path = Path(path)
    kind = extension(path)
    if reason := obstacle(kind, image.geometry, image.data.dtype, image.channels):
        raise ValueError(f"{path}: {reason}")
    with whole(path) as partial:
        with itk_errors(path, "write"):
            require("SimpleITK").WriteImage(to_itk(image), str(partial), kind == ".nii.gz")
        # Some of ITK's writers say nothing of a full disk.
        try:
            read_image(partial, max_bytes=None)
        except ValueError as error:
            raise OSError(f"{path}: cannot write it whole; is the disk full?") from error
