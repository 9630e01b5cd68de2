"""What a format's reader returns, and what the formats share."""

import contextlib
import json
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from interpol.io._image import Geometry, Image, covering


class Header(NamedTuple):
    """All that is known of an image before its voxels are decoded."""

    geometry: Geometry
    axes: Mapping[str | None, int]  # the lengths of the leading axes, by their meaning
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]  # the values, in the order (*axes, *geometry.shape)
    details: Mapping[str, Any] = {}  # keywords for Image
    files: Sequence[Path] = ()  # the other files that hold parts of the image

    @property
    def size(self) -> int:
        return math.prod([*self.axes.values(), *self.geometry.shape])


def notice(path: Path, message: str) -> None:
    warnings.warn(f"{path}: {message}", stacklevel=2)


_RECORDS: ContextVar[list[logging.LogRecord] | None] = ContextVar("records", default=None)


def _passes(record: logging.LogRecord) -> bool:
    if (records := _RECORDS.get()) is None or record.levelno < logging.WARNING:
        return True
    records.append(record)
    return False


@contextlib.contextmanager
def logged(name: str, path: Path | None = None) -> Iterator[None]:
    """Holds back what this thread's reading logs. With a `path`, that becomes its notices."""
    logging.getLogger(name).addFilter(_passes)
    token = _RECORDS.set(records := list[logging.LogRecord]())
    try:
        yield
    finally:
        _RECORDS.reset(token)
    if path is not None:
        for record in records:
            notice(path, record.getMessage())


def stored_type(image: Image) -> np.dtype[Any]:
    """Files hold no booleans, and few hold half floats."""
    wider = {torch.bool: "uint8", torch.float16: "float32", torch.bfloat16: "float32"}
    return np.dtype(wider.get(image.data.dtype, str(image.data.dtype).removeprefix("torch.")))


def to_array(image: Image) -> NDArray[Any]:
    """The values as (time, components, *shape)."""
    data = image.data.detach().cpu().to(getattr(torch, stored_type(image).name))
    return data.numpy().reshape(-1, image.components, *image.shape)


def colour_table(image: Image) -> NDArray[np.uint8] | None:
    """The palette or lookup table, if the image is one that 8-bit indexed formats hold."""
    table = image.lookup if image.palette is None else image.palette
    if table is None or image.components > 1 or stored_type(image) != np.uint8:
        return None
    return covering(table, image.data)[:256]


def meaning(image: Image) -> str | None:
    """Of the leading axis that is not time, if there is one."""
    return image.axes[-1] if image.components > 1 else None


def is_colour(image: Image) -> bool:
    """Where a format has colours, three or four components of unknown meaning are taken as such."""
    return meaning(image) == "colour" or (meaning(image) is None and image.components in (3, 4))


def orient(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Turns the last two axes as an EXIF or TIFF orientation says that they are shown."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(-1, -2)
    rows, columns = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return array[..., :: -1 if rows else 1, :: -1 if columns else 1]


# A note is one line of JSON in a file's free text. It holds what the format has no field for.


def note(image: Image, placement: bool = False) -> str:
    """With `placement`, the note also holds the geometry."""
    geometry = image.geometry
    facts = {
        "shape": list(image.data.shape),
        "axes": image.axes,
        "time_step": image.time_step,
        "space": geometry.space,
        "pixels": geometry.file_unit == "pixel",
        "matrix": geometry.matrix[:-1].tolist() if placement else None,
    }
    for name in "palette", "lookup":
        if (table := getattr(image, name)) is not None and len(table) <= 256:
            facts[name] = [len(table), table.tobytes().hex()]
    return json.dumps({"interpol": facts}, separators=(",", ":"))


def read_note(text: str | bytes | None) -> dict[str, Any]:
    """Empty if the text is someone else's."""
    try:
        return dict(json.loads(text or "")["interpol"])
    except (ValueError, TypeError, KeyError):
        return {}


def with_note(header: Header, facts: dict[str, Any]) -> Header:
    """Adds a note's facts, unless another program has changed the shape or the spacing since."""
    shape, geometry = facts.get("shape", [0]), header.geometry
    if math.prod(shape) != header.size or tuple(shape[-2:]) != geometry.shape[-2:]:
        return header
    leading = len(facts["axes"])
    if facts["matrix"]:
        geometry = Geometry.from_matrix(shape[leading:], facts["matrix"])
    stated = header.geometry.file_unit != "pixel"
    rescaled = stated and not np.allclose(
        geometry.spacing[-2:], header.geometry.spacing[-2:], 0.01, 0
    )
    if rescaled or tuple(shape[leading:]) != geometry.shape:
        return header
    unit = "pixel" if facts["pixels"] else header.geometry.file_unit if stated else "mm"
    names = [name or next(reversed([None, *header.axes])) for name in facts["axes"]]
    details = dict(header.details)
    details["time_step"] = details.get("time_step") or facts["time_step"]
    for name in {"palette", "lookup"} & facts.keys():
        length, digits = facts[name]
        table = np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(length, -1)
        details |= {"palette": None, "lookup": None, name: table}
    return header._replace(
        geometry=geometry.tagged(geometry.space or facts["space"], unit),
        axes=dict(zip(names, shape[:leading], strict=True)),
        details=details,
    )
