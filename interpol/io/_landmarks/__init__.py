"""Files of landmarks: read in the frame and the unit that they state, and written back in kind."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from interpol.io import _text
from interpol.io._files import MAX_BYTES, PathLike, existing, extension, reading, whole
from interpol.io._image import Geometry, lifted
from interpol.io._landmarks import markups, table
from interpol.io._landmarks.frames import RAS, Sheet
from interpol.io._transform_formats import MissingImageError


class Landmarks:
    """The points of a file, as `read_landmarks` gives them."""

    def __init__(self, sheet: Sheet, encoding: str, kind: str, geometry: Geometry | None) -> None:
        self._sheet, self._encoding, self._kind = sheet, encoding, kind
        #: ``(N, D)`` millimetres, x first and LPS. A point that is not yet placed is NaN.
        self.points = sheet.values * sheet.scale
        if sheet.voxels:
            self.points = self._lattice(geometry).to_physical(self.points[:, ::-1])

    def _lattice(self, geometry: Geometry | None) -> Geometry:
        if geometry is None:
            raise MissingImageError("geometry", "a file of voxel indices")
        return lifted(geometry, self.points.shape[1])

    def write(self, path: PathLike, points: ArrayLike, geometry: Geometry | None = None) -> None:
        """Writes the file again with other points, in its own frame and unit. The rest stays.

        A file of voxel indices needs the ``geometry`` of the image that ``points`` lie on.
        """
        path, sheet, values = Path(path), self._sheet, np.asarray(points, float)
        if values.shape != self.points.shape or (np.isfinite(values) != self.placed[:, None]).any():
            raise ValueError(f"{path}: points must be {self.points.shape}, and finite where placed")
        kind, own = extension(path), self._kind
        if kind not in ("", own) and (kind in (".json", ".fcsv") or own == ".json"):
            raise ValueError(f"{path}: landmarks keep their format, so the name must end in {own}")
        if sheet.voxels:
            values = self._lattice(geometry).to_voxels(values)[:, ::-1]
        with whole(path) as partial:
            partial.write_bytes(sheet.render(values / sheet.scale).encode(self._encoding))

    @property
    def placed(self) -> NDArray[np.bool_]:
        """Whether each point has a position."""
        return np.isfinite(self.points[:, 0])


def read_landmarks(
    path: PathLike,
    ndim: int | None = None,
    *,
    geometry: Geometry | None = None,
    ras: bool = False,
    max_bytes: int | None = MAX_BYTES,
) -> Landmarks:
    """Reads a table, Slicer's ``.fcsv`` or ``.mrk.json``, or a point file of elastix.

    Args:
        ndim: the number of coordinates. By default it is the file's.
        geometry: of the image that the points lie on, for a file of voxel indices.
        ras: whether a file that states no frame is RAS. One that states another is an error.
        max_bytes: a larger file is refused unread. 4 GiB by default.
    """
    path = existing(path)
    data = _text.read_bytes(path, max_bytes)
    with reading(path):
        text, encoding = _text.decode(data)
        if extension(path) == ".json" or text.lstrip().startswith("{"):
            kind, sheet = ".json", markups.parse(text, ndim or 3)
        else:
            slicer = extension(path) == ".fcsv" or "markups fiducial file" in text[:99].lower()
            kind, sheet = ".fcsv" if slicer else ".csv", table.parse(text, ndim, slicer)
        if ras:
            sheet = sheet.assuming(RAS)
        return Landmarks(sheet, encoding, kind, geometry)
