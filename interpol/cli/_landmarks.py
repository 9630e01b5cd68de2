"""Reads a table of landmarks as spreadsheets write it, and writes it back in the same style."""

import codecs
import csv
import dataclasses
import io
import re
import warnings
from pathlib import Path

import numpy as np

from interpol.io._files import existing, whole
from interpol.io._image import Array

_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_AXIS = re.compile(r"#?\s*([xyz])(\s*[(\[].*[)\]]|[ _]mm)?", re.IGNORECASE)

_Rows = list[tuple[int, list[str]]]  # The line and the cells of each row that is not blank.


@dataclasses.dataclass
class Landmarks:
    points: Array
    head: list[list[str]]  # The title and the header.
    rows: list[list[str]]
    columns: list[int]
    delimiter: str
    decimal: str
    encoding: str

    def write(self, path: Path, points: Array) -> None:
        with whole(path) as partial, partial.open("w", encoding=self.encoding, newline="") as file:
            writer = csv.writer(file, delimiter=self.delimiter, lineterminator="\n")
            writer.writerows(self.head)
            for row, point in zip(self.rows, points, strict=True):
                texts = (f"{round(x, 9) + 0:.10g}".replace(".", self.decimal) for x in point)
                changed = dict(zip(self.columns, texts, strict=True))
                writer.writerow(changed.get(i, cell) for i, cell in enumerate(row))


def _decode(path: Path) -> tuple[str, str]:
    data = path.read_bytes()
    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data:
        raise ValueError("this is not a text file")
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError:
        return data.decode("latin-1"), "latin-1"  # Any bytes pass through it unchanged.


def _split(text: str, delimiter: str) -> _Rows:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ")
    return [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _axes(row: list[str]) -> list[str]:
    return [match[1].lower() if (match := _AXIS.fullmatch(cell.strip())) else "" for cell in row]


def _named(rows: _Rows, ndim: int) -> tuple[int, list[int]] | None:
    """The first row of data and the columns of the coordinates, by a header's names."""
    for i, (line, row) in enumerate(rows):
        axes = _axes(row)
        if "x" in axes and "y" in axes:
            if any(axes.count(axis) != 1 for axis in "xyz"[:ndim]):
                wanted = ", ".join("xyz"[:ndim])
                raise ValueError(f"line {line}: the transform needs one column each of {wanted}")
            return i + 1, [axes.index(axis) for axis in "xyz"[:ndim]]
    return None


def _unnamed(rows: _Rows, ndim: int) -> tuple[int, list[int]] | None:
    """The same, where the coordinates are the only numbers."""
    for i, (line, row) in enumerate(rows):
        columns = [k for k, cell in enumerate(row) if _is_number(cell)]
        if len(columns) < 2:
            continue
        if len(columns) != ndim:
            raise ValueError(
                f"line {line} has {len(columns)} numbers, and the transform is {ndim}-d; "
                f"name the columns {', '.join('xyz'[:ndim])} in a header"
            )
        for line, row in rows[:i]:
            if len(row) > 1 and any(map(_is_number, row)):
                raise ValueError(f"line {line}: expected {ndim} numbers, got {row}")
            if len(row) > columns[-1] and all(row[k].strip() for k in columns):
                names = ", ".join(row[k] for k in columns)
                warnings.warn(
                    f"taking the columns {names} to be {', '.join('xyz'[:ndim])}", stacklevel=2
                )
        return i, columns
    return None


def _parse(text: str, encoding: str, ndim: int) -> Landmarks:
    # Commas come late, since they may be decimal.
    tables = [(delimiter, _split(text, delimiter)) for delimiter in "\t;, "]
    layouts = (
        (delimiter, rows, found)
        for find in (_named, _unnamed)
        for delimiter, rows in tables
        if (found := find(rows, ndim))
    )
    delimiter, rows, (first, columns) = next(layouts, ("", [], (0, [])))
    if not rows[first:]:
        raise ValueError(f"found no landmarks: expected columns {', '.join('xyz'[:ndim])}")
    named = first > 0 and "x" in _axes(rows[first - 1][1])
    width, cells = len(rows[first - named][1]), []
    for line, row in rows[first:]:
        if any(cell.strip() for cell in row[width:]):
            hint = "; decimal commas need semicolons between columns" if delimiter == "," else ""
            raise ValueError(f"line {line} has {len(row)} columns, not {width}{hint}")
        for axis, k in zip("xyz", columns, strict=False):
            cell = row[k].strip() if k < len(row) else ""
            if not _is_number(cell):
                raise ValueError(f"line {line}: {axis} must be a number, got {cell!r}")
            cells.append(cell.replace("\u2212", "-"))
    decimal = "," if any("," in cell for cell in cells) else "."
    if decimal == "," and any("." in cell for cell in cells):
        raise ValueError("the coordinates mix decimal commas and decimal points")
    points = np.array([float(cell.replace(",", ".")) for cell in cells]).reshape(-1, ndim)
    plain = [row for _, row in rows]
    return Landmarks(points, plain[:first], plain[first:], columns, delimiter, decimal, encoding)


def read_landmarks(path: Path, ndim: int) -> Landmarks:
    existing(path)
    try:
        return _parse(*_decode(path), ndim)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error
