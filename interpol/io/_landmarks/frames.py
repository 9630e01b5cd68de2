"""What the names in a file of landmarks say of its axes, frame and unit."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from interpol.io._files import RefusalError
from interpol.io._image import Array
from interpol.io._units import millimetres

# The signs that take each axis to LPS.
LPS, RAS = np.array([1.0, 1, 1]), np.array([-1.0, -1, 1])
_FRAMES = {"lps": LPS, "dicom": LPS, "ras": RAS, "mni": RAS, "tal": RAS, "talairach": RAS}
_VOXELS = {"voxel", "vox", "pixel", "pix", "px", "index", "idx", "indice", "ijk"}
_PLAIN = {"coordinate", "coord", "position", "pos", "world", "physical", "scanner", "axi"}
# Ways to name the columns, the surest first. Each name has its axis, and what it implies.
_NAMINGS = [
    {word: (axis, implied) for axis, words in enumerate(axes) for word in words.split()}
    for implied, *axes in [
        ("", "x", "y", "z"),
        ("anatomical", "l left r right", "p posterior a anterior", "s superior i inferior"),
        ("voxel", "i col column", "j row", "k slice plane"),
    ]
]
_NEGATIVE = "r", "right", "a", "anterior", "i", "inferior"


class Sheet(NamedTuple):
    """The coordinates as a file has them, x first."""

    values: Array
    scale: Array  # What `values` are multiplied by, to be millimetres in LPS.
    framed: bool  # Whether the file states its frame.
    voxels: bool  # Whether `values` are voxel indices.
    render: Callable[[Array], str]  # The file's text, with other values.

    def assuming(self, frame: Array) -> "Sheet":
        signs = frame[: self.values.shape[1]]
        if self.voxels or (self.framed and (np.sign(self.scale) != signs).any()):
            stated = "voxel indices" if self.voxels else "another frame"
            raise RefusalError(f"RAS was asked for, and the file states {stated}")
        return self._replace(scale=np.abs(self.scale) * signs)


class Column(NamedTuple):
    place: int
    notes: list[str]  # The units and frames that apply to it.
    sign: int = 0  # To LPS, if its name is a direction.


def words(text: str) -> list[str]:
    text = re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    return re.findall(r"[^\W\d_]+", text.lower())


def _is_voxel(word: str) -> bool:
    return word.removesuffix("s") in _VOXELS


def is_known(word: str) -> bool:
    """Whether a word is a unit, a frame, or says nothing."""
    return word in _FRAMES or word.removesuffix("s") in _VOXELS | _PLAIN or bool(millimetres(word))


def _column(place: int, name: str, naming: dict[str, tuple[int, str]]) -> tuple[int, Column] | None:
    """The axis that a column's name has, if it has one."""
    head, *brackets = re.split(r"[(\[]", unicodedata.normalize("NFKC", name), maxsplit=1)
    others = [word for word in words(head) if word not in naming]
    if len(named := [word for word in words(head) if word in naming]) != 1:
        return None
    axis, implied = naming[named[0]]
    if implied and not all(map(is_known, others)):
        return None
    # "x in mm" has no inches. Of the words in brackets, even the unknown ones count.
    others = [word for word in others + words("".join(brackets)) if word != "in"]
    notes = [word for word in others if is_known(word) or word not in words(head)]
    if words(name)[-1] == "in":  # Without brackets, it may as well mean an input.
        notes.append("inch" if brackets else name)
    notes += ["voxel"] * (implied == "voxel")
    sign = (-1 if named[0] in _NEGATIVE else 1) * (implied == "anatomical")
    return axis, Column(place, notes, sign)


def named_columns(names: list[str]) -> list[list[Column]] | None:
    """For x, y and any z, the columns that may hold it. None if the row is not a header."""
    # napari and scikit-image number the axes of the array.
    numbered = [re.fullmatch(r"(?:axis|centroid)-([012])", name.strip().lower()) for name in names]
    if len(found := sorted((m[1], place) for place, m in enumerate(numbered) if m)) > 1:
        return [[Column(place, ["voxel"])] for _, place in reversed(found)]
    for naming in _NAMINGS:
        axes: list[list[Column]] = [[], [], []]
        for axis, column in filter(None, (_column(*pair, naming) for pair in enumerate(names))):
            axes[axis].append(column)
        if axes[0] and axes[1]:
            # "x" wins over "x error", "x2" and "x (px)".
            plain = {
                place
                for place, name in enumerate(names)
                if all(word in naming or is_known(word) for word in words(name))
                and not re.search(r"\d", name)
                and not any(map(_is_voxel, words(name)))
            }
            return [[c for c in found if c.place in plain] or found for found in axes if found]
    return None


def _one(values: Iterable[float], default: float, notes: list[str]) -> float:
    if len(distinct := set(values)) > 1:
        raise RefusalError(f"the file contradicts itself: {', '.join(sorted(set(notes)))}")
    return distinct.pop() if distinct else default


def interpret(columns: list[Column]) -> tuple[Array, bool, bool]:
    """The `scale`, `framed` and `voxels` of a sheet."""
    notes = [note for column in columns for note in column.notes]
    for note in notes:
        if not is_known(note):
            raise RefusalError(f"{note!r} is not a known unit or frame, such as mm, voxel or RAS")
    lengths = [[mm for note in column.notes if (mm := millimetres(note))] for column in columns]
    signs = [
        [_FRAMES[note][axis] for note in notes if note in _FRAMES]
        + [column.sign] * abs(column.sign)
        for axis, column in enumerate(columns)
    ]
    if any(map(_is_voxel, notes)):
        if any(lengths + signs):
            raise RefusalError(
                f"the file mixes voxels and positions: {', '.join(sorted({*notes}))}"
            )
        return np.ones(len(columns)), False, True
    # A unit that only some columns state is that of all.
    every = [mm for own in lengths for mm in own]
    scale = [
        _one(own or every, 1, notes) * _one(sign, 1, notes)
        for own, sign in zip(lengths, signs, strict=True)
    ]
    return np.array(scale), any(signs), False
