"""Transform files, with one module for each tool. `_transform_files` chooses among them."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from interpol.io._files import RefusalError
from interpol.io._image import Array, Geometry
from interpol.io._transform import Transform

# Takes RAS to LPS, and back.
FLIP = np.diag([-1.0, -1, 1, 1])
# Takes the indices of a volume from its file's order to its array's, and back.
REVERSE = np.eye(4)[[2, 1, 0, 3]]


class MissingImageError(RefusalError):
    """A file means nothing without an image's geometry. `role` is that argument's name."""

    def __init__(self, role: str, what: str) -> None:
        image = "its image" if role == "geometry" else f"the {role} image"
        super().__init__(f"{what} needs the geometry of {image}")
        self.role, self.what = role, what


class Source(NamedTuple):
    """A transform's file, and what the caller knows of the two images."""

    path: Path
    max_bytes: int | None
    fixed: Geometry | None
    moving: Geometry | None

    def image(self, role: str, what: str, ndim: int = 3) -> Geometry:
        """The geometry of the "fixed" or the "moving" image, which `what` needs."""
        geometry = getattr(self, role)
        if geometry is None:
            raise MissingImageError(role, what)
        if geometry.ndim != ndim:
            raise RefusalError(f"{what} is {ndim}-d, and the {role} image {geometry.ndim}-d")
        return geometry


def to_nibabel(geometry: Geometry) -> Any:
    """As much of a nibabel image as nitransforms looks at."""
    return SimpleNamespace(shape=geometry.shape[::-1], affine=FLIP @ geometry.matrix @ REVERSE)


def from_ras(matrix: Array) -> Transform:
    return Transform(FLIP @ matrix @ FLIP)


def describe_images(transform: Transform) -> dict[str, Any]:
    """The geometries that a transform knows, for JSON."""
    known = {"fixed": transform.fixed, "moving": transform.moving}
    return {role: describe(geometry) for role, geometry in known.items() if geometry}


def describe(geometry: Geometry) -> list[Any]:
    return [geometry.shape, geometry.matrix[:-1].tolist(), geometry.space, geometry.file_unit]


def described(facts: list[Any]) -> Geometry:
    return Geometry.from_matrix(*facts[:2]).tagged(*facts[2:])


def with_images(transform: Transform, facts: dict[str, Any]) -> Transform:
    """The inverse of `describe_images`."""
    fixed, moving = (described(facts[r]) if r in facts else None for r in ("fixed", "moving"))
    return transform.between(fixed, moving)
