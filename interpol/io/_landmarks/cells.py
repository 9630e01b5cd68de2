"""Splits text into cells and keeps their places, so that some can be replaced and the rest kept."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from interpol.io._files import RefusalError

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_COMMENT = re.compile(r"[ \t]*(#[#\s]|#$|//|```)")


class Cell(NamedTuple):
    text: str  # without quotes and padding
    start: int
    end: int
    quoted: bool


class Row(NamedTuple):
    line: int
    cells: list[Cell]
    comment: bool

    def text(self, place: int) -> str:
        return self.cells[place].text if place < len(self.cells) else ""

    @property
    def width(self) -> int:
        """Without the empty cells at the end."""
        return max(i + 1 for i, cell in enumerate(self.cells) if cell.text)


def split(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank. A delimiter of " " stands for any run of spaces and tabs."""
    quoted, end = r'"((?:[^"]|"")*+)"', r"(\r\n|[\r\n]|\Z)"
    if delimiter == " ":  # A unit in brackets belongs to the name before it.
        cell = rf"[ \t]*+(?:{quoted}|([^ \t\r\n]*+(?: [(\[][^\s\d]+[)\]])?))(?:[ \t]*+{end}|[ \t])"
    else:
        cell = rf" *+(?:{quoted} *|([^{delimiter}\r\n]*+))(?:{end}|[{delimiter}])"
    line, start, cells = 1, 0, []
    for match in re.finditer(cell, text):
        group = 2 if match[1] is None else 1
        content = match[group] if group == 1 else match[group].rstrip(" ")
        first = match.start(group)
        cells.append(Cell(content.strip(), first, first + len(content), group == 1))
        if match[3] is not None:
            if any(cell.text for cell in cells):
                yield Row(line, cells, bool(_COMMENT.match(text, start)))
            line += len(re.findall(r"\r\n|[\r\n]", text[start : match.end()]))
            start, cells = match.end(), []


def as_number(text: str) -> str | None:
    """The text in ASCII, if it is a number with a decimal point or comma."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return text if _NUMBER.fullmatch(text) else None


def decimal_mark(coordinates: list[str], others: Iterable[str], delimiter: str) -> str:
    """The coordinates' own, or else that of the table's other numbers."""
    marked = [text for text in coordinates if "," in text or "." in text]
    marks = {"," if "," in text else "." for text in marked}
    if len(marks) > 1:
        raise RefusalError("the coordinates mix decimal commas and decimal points")
    if not marks:
        return "," if any("," in text and as_number(text) for text in others) else "."
    mark, usual = marks.pop(), "," if delimiter == ";" else "."
    if mark != usual and len(marked) < len(coordinates) and all(map(_THOUSANDS.fullmatch, marked)):
        raise RefusalError(f"{marked[0]} may be thousands or a decimal; write it in another way")
    return mark


def replace(text: str, changes: Iterable[tuple[Cell, str]], delimiter: str) -> str:
    parts, start = list[str](), 0
    for cell, new in sorted(changes, key=lambda change: change[0].start):
        parts += (
            text[start : cell.start],
            f'"{new}"' if delimiter in new and not cell.quoted else new,
        )
        start = cell.end
    return "".join(parts) + text[start:]
