"""PNG, JPEG and BMP, through Pillow, and through imagecodecs where Pillow would narrow 16 bits."""

import io
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interpol.io._files import RefusalError, extension, require
from interpol.io._formats.header import (
    Header,
    colour_table,
    is_colour,
    note,
    notice,
    orient,
    read_note,
    stored_type,
    to_array,
    with_note,
)
from interpol.io._image import Geometry, Image

_PLUGINS = {b"\x89P": "Png", b"\xff\xd8": "Jpeg", b"BM": "Bmp"}
_ORIENTATION = 0x0112
_JFIF_UNITS = {1: ("inch", 25.4), 2: ("cm", 10.0)}
# In a PNG: the offset of the bit depth and colour type, and the end of the first chunk.
_DEPTH, _HEADER_END = 24, 33


def _open(path: Path) -> Any:
    """Unlike `PIL.Image.open`, a plugin's own class puts no limit on the number of pixels."""
    with path.open("rb") as file:
        if not (name := _PLUGINS.get(file.read(2))):
            raise RefusalError("the file is truncated, or is not a PNG, JPEG or BMP")
    return getattr(require(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(path)


def _png_facts(path: Path) -> tuple[int, bool, list[float] | None]:
    """What Pillow hides: the bit depth, whether it is grey, and ITK's spacing in millimetres."""
    with path.open("rb") as file:
        depth, colour_type = file.read(_HEADER_END)[_DEPTH : _DEPTH + 2]
        while (chunk := struct.unpack(">I4s", file.read(8)))[1] not in (b"sCAL", b"IDAT"):
            file.seek(chunk[0] + 4, io.SEEK_CUR)
        sizes = file.read(chunk[0])[1:].split(b"\0") if chunk[1] == b"sCAL" else []
    return depth, colour_type in (0, 4), [float(size) for size in sizes[::-1]] or None


def _palette(picture: Any) -> NDArray[np.uint8]:
    raw, data = picture.palette.getdata()
    blank = require("PIL.Image").new("P", (1, 1))
    blank.putpalette(data, raw)
    if (transparency := picture.info.get("transparency")) is not None:
        blank.info["transparency"] = transparency
        blank.apply_transparency()
    return np.array(blank.getpalette(None), np.uint8).reshape(-1, len(blank.palette.mode))


def read(path: Path, series: str | None) -> Header:
    with _open(path) as picture:
        info, mode, shape = picture.info, picture.mode, picture.size[::-1]
        # A PNG's own method would decode the image, to look behind it.
        orientation = require("PIL.Image").Image.getexif(picture).get(_ORIENTATION, 1)
        depth, grey, spacing = _png_facts(path) if picture.format == "PNG" else (8, False, None)
        details = {"profile": info.get("icc_profile") if mode != "CMYK" else None}
        details["palette"] = _palette(picture) if mode == "P" else None
        if (frames := getattr(picture, "n_frames", 1)) > 1:
            notice(path, f"only the first of its {frames} frames is read")
    if mode != "P":
        mode = ("L" if grey or mode in ("1", "L") else "RGB") + "A" * picture.has_transparency_data
    unit = "mm" if spacing and spacing != [1, 1] else "pixel"
    if info.get("jfif_unit") in _JFIF_UNITS and all(info["jfif_density"]):
        unit, length = _JFIF_UNITS[info["jfif_unit"]]
        spacing = [length / density for density in info["jfif_density"][::-1]]
    order = -1 if orientation in (5, 6, 7, 8) else 1
    geometry = Geometry(shape[::order], spacing and spacing[::order]).tagged(None, unit)
    if unit == "pixel" and all(dpi := info.get("dpi", [0])):
        geometry.print_spacing = tuple(25.4 / float(n) for n in dpi[::-order])

    def load() -> NDArray[Any]:
        if depth == 16:
            array = require("imagecodecs").png_decode(path.read_bytes())
        else:
            with _open(path) as picture:
                array = np.array(picture if picture.mode == mode else picture.convert(mode))
        return orient(np.moveaxis(np.atleast_3d(array), -1, 0), orientation)

    header = Header(
        geometry, {"colour": len(mode)}, np.dtype(f"u{max(depth // 8, 1)}"), load, details
    )
    facts = read_note(info.get("interpol", info.get("comment"))) if orientation == 1 else {}
    return with_note(header, facts)


def obstacle(kind: str, image: Image) -> str | None:
    png = kind == ".png"
    if stored_type(image).name not in (("uint8", "uint16") if png else ("uint8",)):
        return f"{kind} cannot hold {stored_type(image)}"
    if image.channels > image.components:
        return f"{kind} cannot hold a time series"
    if image.shape[:-2] not in ((), (1,)):
        return f"{kind} cannot hold a volume"
    if not png and (image.has_alpha or image.palette is not None):
        return f"{kind} cannot hold {'transparency' if image.has_alpha else 'a palette'}"
    if image.channels not in (1, 3) and not (png and is_colour(image)):
        return f"{kind} cannot hold {image.channels} channels"
    if not png and max(image.shape) > 65500:
        return f"{kind} cannot hold more than 65,500 pixels along an axis"
    return None


def _write_png(image: Image, array: NDArray[Any], path: Path) -> None:
    if array.dtype == np.uint16:
        encoded = require("imagecodecs").png_encode(array.copy())
    else:
        picture, memory = require("PIL.Image").fromarray(array), io.BytesIO()
        if (table := colour_table(image)) is not None:
            picture.putpalette(table.tobytes(), "RGBA"[: table.shape[1]])
        picture.save(memory, "PNG")
        encoded = memory.getvalue()
    chunks = {b"tEXt": b"interpol\0" + note(image, placement=True).encode()}
    if image.profile:
        chunks[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(image.profile)
    if not np.allclose(spacing := image.geometry.spacing[:-3:-1], 1):
        chunks[b"sCAL"] = "\1{:.12g}\0{:.12g}".format(*spacing).encode()
    with path.open("wb") as file:
        file.write(encoded[:_HEADER_END])
        for name, content in chunks.items():
            require("PIL.PngImagePlugin").putchunk(file, name, content)
        file.write(encoded[_HEADER_END:])


def write(image: Image, path: Path) -> None:
    array = np.moveaxis(to_array(image).reshape(-1, *image.shape[-2:]), 0, -1)
    array = array[..., 0] if image.channels == 1 else array
    if extension(path) == ".png":
        return _write_png(image, array, path)
    # The header holds whole dots per inch, so the note has the exact spacing.
    dpi = 25.4 / image.geometry.spacing[:-3:-1]
    stated = image.geometry.file_unit != "pixel" and np.allclose(dpi, dpi.round() % 2**16, 5e-3)
    # Pillow's JPEG encoder does not report a full disk, and Python's file does.
    require("PIL.Image").fromarray(array).save(
        memory := io.BytesIO(),
        "JPEG",
        quality=95,
        dpi=tuple(dpi) if stated else (0, 0),
        icc_profile=image.profile,
        comment=note(image, placement=True),
    )
    path.write_bytes(memory.getbuffer())
