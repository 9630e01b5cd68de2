"""Reads the transform files of any tool, and writes ITK's."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from interpol.io import _formats, _text
from interpol.io._files import (
    MAX_BYTES,
    PathLike,
    RefusalError,
    existing,
    extension,
    reading,
    whole,
)
from interpol.io._image import Geometry
from interpol.io._transform import ControlGrid, Transform
from interpol.io._transform_formats import Source, afni, elastix, field, freesurfer, fsl, itk
from interpol.io._writing import VOLUMES

_TEXT, _HDF5 = (".tfm", ".txt"), (".h5", ".hdf5")
ITK = (*_TEXT, ".mat", *_HDF5)
_OTHERS = ".toml", ".fsl", ".1d", ".afni", ".lta", ".xfm", ".dat"

_Reader = Callable[[str, Source], list[Transform]]
# Tools share extensions, so the first pattern that a line starts with chooses the reader.
_READERS: dict[str, _Reader] = {
    r"#Insight Transform|Transform\s*:": itk.read_text,
    r"\(\s*Transform|TransformParameters\s*=": elastix.read_text,
    r"nxforms\s*=": freesurfer.read_lta,
    r"MNI Transform File": freesurfer.read_xfm,
    r"(round|tkregister|floor)\s*\Z": freesurfer.read_dat,
    r"([-+.\d]\S*[ \t]+){11}": afni.read_text,
    r"([-+.\d]\S*[ \t]+){3}": fsl.read_text,
}


def is_transform(path: Path) -> bool:
    """By its name. A displacement field counts as an image."""
    return extension(path) in ITK + _OTHERS


def _read_file(source: Source) -> list[Transform]:
    kind = extension(source.path)
    if kind in _HDF5:
        return itk.read_hdf5(source)
    if any(kind in row.reads.split() for row in _formats.FORMATS):
        return [field.read(source)]
    data = _text.read_bytes(source.path, source.max_bytes)
    if data.startswith(b"MATLAB") or (kind == ".mat" and data[:20].count(0) > 10):
        return itk.read_matlab(data)
    text, _ = _text.decode(data)
    if kind == ".1d":
        return afni.read_text(text, source)
    for pattern, reader in _READERS.items():
        if re.search(rf"(?:\A|[\r\n])[ \t]*(?:{pattern})", text):
            return reader(text, source)
    raise RefusalError("this is not a transform of ITK, ANTs, elastix, FSL, AFNI or FreeSurfer")


def _in_order(path: Path) -> list[str | int]:
    """Puts 9 before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path.name))]


def read_transforms(
    path: PathLike,
    max_bytes: int | None = MAX_BYTES,
    *,
    fixed: Geometry | None = None,
    moving: Geometry | None = None,
) -> list[Transform]:
    """Reads one transform for each volume of a series: from a file, or from a folder of files.

    The arguments are those of `read_transform`. For a folder, ``fixed`` is ``moving`` by default.
    """
    path = existing(path)
    if path.is_dir():
        files = sorted((p for p in path.iterdir() if p.name[0] != "."), key=_in_order)
        if not files:
            raise ValueError(f"{path}: this folder holds no transforms")
        return [read_transform(p, max_bytes, fixed=fixed or moving, moving=moving) for p in files]
    with reading(path):
        transforms = _read_file(Source(path, max_bytes, fixed, moving))
    if not all(part.data.isfinite().all() for one in transforms for part in one.fields):
        raise ValueError(f"{path}: the field holds NaN or infinite displacements")
    return transforms


def read_transform(
    path: PathLike,
    max_bytes: int | None = MAX_BYTES,
    *,
    fixed: Geometry | None = None,
    moving: Geometry | None = None,
) -> Transform:
    """Reads a transform of ITK, ANTs, elastix, FSL, AFNI or FreeSurfer.

    Args:
        max_bytes: a larger file or field is refused unread. 4 GiB by default.
        fixed, moving: the geometries of the two images, for files whose numbers depend on them:
            FSL's, AFNI's and ``register.dat``.
    """
    return only(read_transforms(path, max_bytes, fixed=fixed, moving=moving), path)


def only(transforms: list[Transform], path: PathLike) -> Transform:
    if len(transforms) > 1:
        raise ValueError(
            f"{path}: it holds {len(transforms)} transforms, one for each volume of a series, "
            "and one is needed here"
        )
    return transforms[0]


def write_transforms(transforms: Sequence[Transform], path: PathLike) -> None:
    """Writes one linear transform for each volume of a series, as ITK's ``.tfm`` or ``.txt``."""
    if extension(Path(path)) not in _TEXT or not transforms or any(t.fields for t in transforms):
        raise ValueError(f"{path}: a list is one or more linear transforms, in .tfm or .txt")
    with whole(path) as partial:
        itk.write_text(transforms, partial)


def write_transform(transform: Transform, path: PathLike, geometry: Geometry | None = None) -> None:
    """Writes a file that ITK and ANTs read, whole or not at all. The extension says which kind.

    - ``.tfm``, ``.txt``, ``.mat``: an affine transform.
    - ``.nii``, ``.nii.gz``, ``.nrrd``, ``.mha``: everything as one displacement field, sampled on
      ``geometry``, by default that of the fixed image or of the first field.
    - ``.h5``, ``.hdf5``: the matrix and the fields as they are, in a composite transform.

    From each, `read_transform` gives back the same map, beyond ``geometry`` too.
    """
    path = Path(path)
    kind = extension(path)
    if kind in VOLUMES:
        if not (geometry := geometry or field_geometry(transform)):
            raise ValueError(f"{path}: give a geometry to sample this transform on")
        return field.write(transform, path, geometry)
    if kind not in ITK:
        raise ValueError(f"{path}: the name must end in one of {', '.join(ITK + VOLUMES)}")
    if transform.fields and kind not in _HDF5:
        raise ValueError(f"{path}: {kind} is for linear transforms; use .nii.gz or .h5")
    if kind in _TEXT:
        return write_transforms([transform], path)
    with whole(path) as partial:
        try:
            itk.write_binary(transform, partial)
            read_transform(partial, None)  # ITK's writers may say nothing of a full disk.
        except (RuntimeError, ValueError) as error:
            raise OSError(f"{path}: cannot write it whole; is the disk full?") from error


def field_geometry(transform: Transform) -> Geometry | None:
    """The fixed image's voxels, as far as a transform tells: a dense first field lies on them."""
    dense = [field.geometry for field in transform.fields[:1] if not isinstance(field, ControlGrid)]
    return transform.fixed or next(iter(dense), None)
