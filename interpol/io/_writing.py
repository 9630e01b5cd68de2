"""Writes images, each through its format's module."""

import warnings
from pathlib import Path

from interpol.io import _formats
from interpol.io._files import PathLike, check_target, whole
from interpol.io._image import Geometry, Image

# The formats that ITK reads a displacement field from.
VOLUMES = (".nii", ".nii.gz", ".nrrd", ".mha")


def check_writable(path: Path, image: Image, geometry: Geometry | None = None) -> None:
    """Fails before the work that a bad name would waste. `geometry` is the one to be written."""
    check_target(path)
    if reason := _formats.obstacle(path, image, geometry):
        raise ValueError(f"{path}: {reason}")


def write_image(image: Image, path: PathLike) -> None:
    """Writes NIfTI, NRRD, MetaImage, TIFF, PNG or JPEG, whole or not at all.

    If the format cannot hold the image, the error says which can.
    """
    path = Path(path)
    check_writable(path, image)
    if image.profile and path.name.lower().endswith(VOLUMES):
        warnings.warn(f"{path}: only PNG, JPEG and TIFF keep a colour profile", stacklevel=2)
    try:
        with whole(path) as partial:
            _formats.writer(path).write(image, partial)
    except OSError as error:
        raise type(error)(f"{path}: cannot write it: {error.strerror or error}") from error
