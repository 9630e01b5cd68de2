"""elastix's transform parameter files, with their chains of initial transforms."""

import re
import tomllib
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from interpol.io import _text
from interpol.io._files import RefusalError, extension
from interpol.io._image import Array, Geometry
from interpol.io._transform import ControlGrid, Transform
from interpol.io._transform_formats import Source, itk

_LINEAR = {
    "TranslationTransform": "Translation",
    "EulerTransform": "Euler{}D",
    "SimilarityTransform": "Similarity{}D",
    "AffineTransform": "Affine",
}
_SPLINES = "BSplineTransform", "RecursiveBSplineTransform"
_LINE = re.compile(r'\(\s*(\w+)((?:"[^"]*"|[^")])*+)\)\s*(//.*)?')


class _Parameters:
    """One file: its keys, each with a list of words."""

    def __init__(self, text: str, source: Source) -> None:
        self.source, self.words = source, dict[str, list[str]]()
        if extension(source.path) == ".toml":
            for key, value in tomllib.loads(text).items():
                self.words[key] = list(map(str, value if isinstance(value, list) else [value]))
        else:
            for line in map(str.strip, re.split(r"[\r\n]", text)):
                if match := _LINE.fullmatch(line):
                    self.words[match[1]] = [
                        w.strip('"') for w in re.findall(r'".*?"|\S+', match[2])
                    ]
                elif line and not line.startswith("//"):
                    raise RefusalError(f"the file is truncated, or not elastix's: {line[:40]!r}")
        if not self.words.keys() & {"TransformParameters", "ITKTransformParameters"}:
            raise RefusalError("it has no TransformParameters; give the file that elastix wrote")
        self.ndim = int(self.numbers("FixedImageDimension", 1)[0])

    def word(self, key: str, default: str = "") -> str:
        return (self.words.get(key) or [default])[0]

    def flag(self, key: str, default: bool = False) -> bool:
        return self.word(key, str(default)).lower() == "true"

    def numbers(self, key: str, count: int | None = None, default: Any = None) -> Array:
        if key not in self.words and default is None:
            raise RefusalError(f"the file is truncated, or lacks ({key} ...)")
        values = _text.numbers(" ".join(self.words[key])) if key in self.words else default
        if count is not None and len(values) != count:
            raise RefusalError(f"{key} must have {count} numbers, and has {len(values)}")
        return np.array(values, float)

    def lattice(self, prefix: str = "") -> Geometry:
        """Of the fixed image, or with "Grid" of the control points."""
        n = self.ndim
        size, origin, spacing = (self.numbers(prefix + k, n) for k in ("Size", "Origin", "Spacing"))
        by_columns = self.numbers(prefix + "Direction", n * n, np.eye(n).ravel())
        direction = by_columns.reshape(n, n).T
        first = origin + direction @ (spacing * self.numbers(prefix + "Index", n, [0] * n))
        return itk.lattice(size, first, spacing, direction)

    def file(self, name: str) -> Path:
        """A file that this one names, as it was called where elastix ran: it may have moved."""
        path = self.source.path
        beside = path.parent / PureWindowsPath(name).name
        found = [p for p in (Path(name), path.parent / name) if p.is_file()]
        # elastix numbers the files of a run, so only an earlier one beside this is of that run.
        if beside.is_file() and (beside.name < path.name or not found):
            found.append(beside)
        if not found:
            raise RefusalError(f"it needs {name}, which is neither there nor beside it")
        if len({_text.read_bytes(p, self.source.max_bytes) for p in found}) > 1:
            raise RefusalError(
                f"it needs {name}, which may be {found[0]} or {found[-1]}; they differ, so write "
                "the full path of the right one into it, or move the other"
            )
        return found[0]

    def values(self) -> Array:
        if self.flag("UseBinaryFormatForTransformationParameters"):
            path = self.file(self.word("TransformParameters"))
            return np.frombuffer(_text.read_bytes(path, self.source.max_bytes))
        return self.numbers("TransformParameters")

    def transform(self) -> Transform:
        """Without the initial transform."""
        kind, ndim = self.word("Transform"), self.ndim
        if "ITKTransformType" in self.words:
            parts = (self.numbers(f"ITKTransform{key}Parameters") for key in ("", "Fixed"))
            return itk.convert(itk.Entry(self.word("ITKTransformType"), *parts))
        if kind in _LINEAR:
            name = f"{_LINEAR[kind].format(ndim)}Transform_double_{ndim}_{ndim}"
            shift = kind == "TranslationTransform"
            fixed = [] if shift else self.numbers("CenterOfRotationPoint", ndim).tolist()
            fixed += [self.flag("ComputeZYX")] if name.startswith("Euler3D") else []
            return itk.convert(itk.Entry(name, self.values(), fixed))
        if kind not in _SPLINES or self.flag("UseCyclicTransform"):
            raise RefusalError(
                f"elastix's {'cyclic ' * (kind in _SPLINES)}{kind} is not read; "
                "`transformix -def all` makes a displacement field of it"
            )
        grid, values = self.lattice("Grid"), self.values()
        if len(values) != (count := ndim * np.prod(grid.shape)):
            raise RefusalError(f"the grid has {count} parameters; the file gives {len(values)}")
        order = int(self.numbers("BSplineTransformSplineOrder", 1, [3])[0])
        return Transform(None, ControlGrid(values.reshape(ndim, *grid.shape).copy(), grid, order))


def _upright(geometry: Geometry) -> Transform:
    """From physical space to the space in which the image has its origin, but no direction."""
    plain = Geometry(geometry.shape, geometry.spacing, geometry.origin)
    return Transform(plain.matrix @ np.linalg.inv(geometry.matrix))


def _chain(own: _Parameters, later: list[Path]) -> Transform:
    transform, path = own.transform(), own.source.path
    # elastix 5.2 dropped a letter.
    name = own.word("InitialTransformParametersFileName")
    name = own.word("InitialTransformParameterFileName", name)
    if name in ("", "NoInitialTransform"):
        return transform
    source = own.source._replace(path=own.file(name))
    if any(map(source.path.samefile, [path, *later])):
        raise RefusalError(f"its initial transform {name} is missing, or the chain is a loop")
    try:
        text, _ = _text.decode(_text.read_bytes(source.path, source.max_bytes))
        initial = _chain(_Parameters(text, source), [path, *later])
    except ValueError as error:
        raise RefusalError(f"in its initial transform {source.path}: {error}") from error
    how = own.word("HowToCombineTransforms", "Compose")
    if how not in ("Compose", "Add"):
        raise RefusalError(f'HowToCombineTransforms must be "Compose" or "Add", got "{how}"')
    return initial.then(transform) if how == "Compose" else itk.added(initial, transform)


def read_text(text: str, source: Source) -> list[Transform]:
    own = _Parameters(text, source)
    transform = _chain(own, [])
    fixed = own.lattice() if "Size" in own.words else None
    if not own.flag("UseDirectionCosines", True):
        moving = source.image("moving", 'UseDirectionCosines "false"', own.ndim)
        transform = _upright(own.lattice()).then(transform).then(_upright(moving).inverse())
    return [transform.between(fixed, None)]
