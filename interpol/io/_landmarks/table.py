"""Tables of landmarks, among them Slicer's `.fcsv` and elastix's point files."""

import math
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from interpol.io._files import RefusalError
from interpol.io._image import Array
from interpol.io._landmarks import cells
from interpol.io._landmarks.cells import Row, as_number
from interpol.io._landmarks.frames import Column, Sheet, interpret, is_known, named_columns, words

_DELIMITERS = "\t;,| "  # Commas come late, since they may be decimal.
_HEAD = 200  # A header is looked for in this many rows, not counting comments.
_STATEMENT = re.compile(
    r"(?:^|[\r\n])[^\w\r\n]*(?:coordinate[ _]?(?:system|unit)|frame of reference|unit)s?"
    r"[ \t]*[=:,;][ \t]*(\w+)",
    re.IGNORECASE,
)
_FILLERS = "landmark", "point", "are", "in", "all", "the", "space"
_SLICER_FRAMES = {"0": "ras", "1": "lps", "2": "voxel"}


class _Layout(NamedTuple):
    delimiter: str
    first: int  # The line from which rows hold points.
    columns: list[Column]
    names: list[str]  # One for each cell that a row may have. Empty where there is no header.


def _axes(ndim: int) -> str:
    return ", ".join("xyz"[:ndim])


def _head(rows: Iterator[Row]) -> Iterator[Row]:
    count = 0
    while count < _HEAD and (row := next(rows, None)):
        count += not row.comment
        yield row


def _named(heads: dict[str, list[Row]], ndim: int | None) -> _Layout | None:
    unfit = None
    for delimiter, rows in heads.items():
        for row in rows:
            names = [cell.text for cell in row.cells]
            if sum(bool(as_number(name)) for name in names) > 1 or not named_columns(names):
                continue
            # NumPy's header is a comment, and need not have the data's delimiter.
            options = [delimiter, *_DELIMITERS] if row.comment else [delimiter]
            if layout := _below(row, [(d, heads[d]) for d in options], ndim):
                return layout
            if all(len(word) == 1 or is_known(word) for word in words(" ".join(names))):
                unfit = row.line
    if unfit:
        raise RefusalError(f"line {unfit}: the header does not fit the rows below it")
    return None


def _aligned(header: Row, body: list[Row]) -> list[str]:
    """The header's names, one for each cell of the rows below it."""
    names = [cell.text for cell in header.cells]
    if not body:
        return names
    if header.comment:  # "# columns: x y z"
        starts = [k + 1 for k, name in enumerate(names) if name.endswith((":", "="))]
        names = names[max(starts, default=0) :]
    # A "#" marks a comment, unless it stands above the points' numbers.
    numbered = body[0].width == header.width and all(row.text(0).isdigit() for row in body)
    if names[:1] == ["#"] and header.comment and not numbered:
        return names[1:]
    # R names its rows, and not their column.
    return [""] * (body[0].cells[0].quoted and body[0].width == len(names) + 1) + names


def _below(header: Row, tables: list[tuple[str, list[Row]]], ndim: int | None) -> _Layout | None:
    """None if the header is only a title that happens to mention x and y."""
    for i, (delimiter, rows) in enumerate(tables):
        body = [row for row in rows if row.line > header.line and not row.comment]
        names, first = _aligned(header, body), [cell.text for row in body[:1] for cell in row.cells]
        if (len(first) == 1 and not first[0].isdigit()) or named_columns(first):
            continue
        if first and header.comment and sum(bool(as_number(cell)) for cell in first) < 2:
            continue
        # Under another delimiter the widths must agree, but for Slicer's two cells.
        if not (axes := named_columns(names)) or (i and len(first) - len(names) not in (0, 2)):
            continue
        count = ndim or len(axes)
        if len(axes) < count or any(len(found) > 1 for found in axes[:count]):
            raise RefusalError(f"line {header.line}: expected one column each of {_axes(count)}")
        return _Layout(delimiter, header.line + 1, [found[0] for found in axes[:count]], names)
    return None


def _unnamed(heads: dict[str, list[Row]], ndim: int | None) -> _Layout | None:
    """The coordinates are the only numbers."""
    for delimiter, rows in heads.items():
        rows = [row for row in rows if not row.comment]
        for i, row in enumerate(rows):
            places = [k for k, cell in enumerate(row.cells) if as_number(cell.text)]
            if len(places) < 2:
                continue
            if delimiter == "," and any(re.fullmatch(r"\d+ +-?\d+", c.text) for c in row.cells):
                break  # Decimal commas, between spaces.
            if len(places) != (count := ndim or min(len(places), 3)):
                raise RefusalError(
                    f"line {row.line} has {len(places)} numbers, and a point has {count}; "
                    f"name the columns {_axes(count)} in a header"
                )
            names = [""] * len(row.cells)
            for above in rows[:i]:
                texts = [cell.text for cell in above.cells]
                if above.width > 1 and any(map(as_number, texts)):
                    raise RefusalError(f"line {above.line}: expected {count} numbers, got {texts}")
                names = texts if all(map(above.text, places)) else names
            if any(names):
                taken = ", ".join(names[k] for k in places)
                warnings.warn(f"taking the columns {taken} to be {_axes(count)}", stacklevel=2)
            columns = [Column(k, list(filter(is_known, words(names[k])))) for k in places]
            return _Layout(delimiter, row.line, columns, names + [""] * (row.width - len(names)))
    return None


def _stated(head: str, count: int, slicer: bool) -> list[str]:
    """The unit and the frame that the lines above the table state."""
    notes = [word.lower() for word in _STATEMENT.findall(head)]
    if slicer:  # Old versions wrote a number, or nothing.
        return [_SLICER_FRAMES.get(note, note) for note in notes] or ["ras"]
    # elastix's files start with "point" or "index", and the number of points.
    if match := re.fullmatch(r"(point|index)?\s*(\d+)", head.strip(), re.IGNORECASE):
        if match[1] and int(match[2]) != count:
            raise RefusalError(f"the file announces {match[2]} points, and has {count}")
        if not match[1] and int(match[2]) == count:
            raise RefusalError("elastix takes these as voxels; put 'point' or 'index' on top")
        return {"point": ["lps"], "index": ["voxel"]}.get((match[1] or "").lower(), [])
    # Such as "Landmarks in RAS (cm)". A line with any other word may be about something else.
    for line in head.splitlines():
        said = [word for word in words(line) if word.removesuffix("s") not in _FILLERS]
        notes += said if all(map(is_known, said)) else []
    return notes


def _is_placed(row: Row, names: list[str], slicer: bool) -> bool:
    """Slicer also lists the points of a template that have no position yet."""
    if slicer:
        return row.text(14) not in ("0", "0.0", "3", "3.0")
    return "defined" not in names or row.text(names.index("defined")) not in ("0", "0.0")


def _coordinates(row: Row, layout: _Layout, slicer: bool) -> list[str]:
    width = len(layout.names)
    # Between spaces an empty cell cannot be seen. Slicer writes more cells than it names.
    if row.width > width + 2 * slicer or (layout.delimiter == " " and row.width < width):
        if layout.delimiter == " " and not all(map(as_number, (c.text for c in row.cells))):
            hint = "; text with spaces needs quotes"
        else:
            hint = "; decimal commas need semicolons between columns" * (layout.delimiter == ",")
        raise RefusalError(f"line {row.line} has {row.width} columns, not {width}{hint}")
    texts = []
    for axis, column in zip("xyz", layout.columns, strict=False):
        cell = row.text(column.place)
        if not (text := as_number(cell)) or math.isinf(float(text.replace(",", "."))):
            raise RefusalError(f"line {row.line}: {axis} must be a number, got {cell[:40]!r}")
        texts.append(text)
    return texts


def parse(text: str, ndim: int | None, slicer: bool) -> Sheet:
    if results := re.findall(r"; OutputPoint = \[([^\]\r\n]*)\]", text):  # transformix's
        text = "\n".join(["point", str(len(results)), *map(str.strip, results), ""])
    heads = {d: list(_head(cells.split(text, d))) for d in _DELIMITERS}
    layout = _named(heads, ndim)
    if slicer and not layout:
        layout = _Layout(",", 1, [Column(1 + k, []) for k in range(ndim or 3)], [""] * 14)
    layout = layout or _unnamed(heads, ndim) or _Layout(",", 0, [], [])
    delimiter, first, columns, names = layout
    rows = [row for row in cells.split(text, delimiter) if row.line >= first and not row.comment]
    names = [name.lower() for name in names]

    # Units may have a row of their own, or a column.
    if rows and all(re.fullmatch(r"\D+", rows[0].text(column.place)) for column in columns):
        units = [words(rows[0].text(column.place)) for column in columns]
        if all(is_known(word) for unit in units for word in unit):
            columns = [c._replace(notes=c.notes + u) for c, u in zip(columns, units, strict=True)]
            rows = rows[1:]
    if not rows or not columns:
        raise RefusalError(f"found no landmarks: expected columns {_axes(ndim or 3)}")
    if any(cell.text.lower() in ("total", "totals", "sum") for cell in rows[-1].cells):
        raise RefusalError(f"line {rows[-1].line} is a total, and not a landmark; remove it")
    head = "\n".join(re.split(r"\r\n|[\r\n]", text, maxsplit=first)[: first - 1])
    notes = _stated(head, len(rows), slicer)
    for place in (k for k, name in enumerate(names) if name in ("unit", "units")):
        notes += {word for row in rows for word in words(row.text(place))}
    meaning = interpret([column._replace(notes=column.notes + notes) for column in columns])

    placed = [i for i, row in enumerate(rows) if _is_placed(row, names, slicer)]
    texts = [text for i in placed for text in _coordinates(rows[i], layout, slicer)]
    mark = cells.decimal_mark(texts, (cell.text for row in rows for cell in row.cells), delimiter)
    values = np.full((len(rows), len(columns)), np.nan)
    values[placed] = np.reshape([float(x.replace(",", ".")) for x in texts], (-1, len(columns)))

    def render(values: Array) -> str:
        changes = (
            (rows[i].cells[column.place], f"{round(x, 12) + 0:.10g}".replace(".", mark))
            for i in placed
            for column, x in zip(columns, values[i].tolist(), strict=True)
        )
        return cells.replace(text, changes, delimiter)

    return Sheet(values, *meaning, render)
