"""Text files, in whatever encoding an editor or a spreadsheet has saved them."""

import re
from pathlib import Path

from interpol.io._files import RefusalError, check_size, require


def read_bytes(path: Path, max_bytes: int | None) -> bytes:
    """Opens the file once, as a pipe needs, and stops at the limit."""
    check_size(path, path.stat().st_size, max_bytes)
    data = bytearray()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            data += block
            check_size(path, len(data), max_bytes)
    return bytes(data)


def decode(data: bytes) -> tuple[str, str]:
    """The text, and the encoding that writes it back."""
    # Only numbers and keywords are interpreted, so Latin-1 carries any code page through intact.
    known = ["utf_8", "utf_16", "utf_32", "latin_1"]
    match = require("charset_normalizer").from_bytes(data, cp_isolation=known, threshold=99).best()
    if match is None or "\0" in (text := str(match))[:16]:
        raise RefusalError("this is not a text file")
    return text, "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding


def lines(text: str, comment: str) -> list[str]:
    """The lines that hold something besides a comment."""
    parts = (line.partition(comment)[0].strip() for line in re.split(r"[\r\n]", text))
    return [part for part in parts if part]


def numbers(text: str) -> list[float]:
    """Separated by white space. Some versions of FSL write them in hexadecimal."""
    values = []
    for word in text.split():
        try:
            values.append(float.fromhex(word) if "0x" in word else float(word))
        except ValueError:
            raise RefusalError(f"expected a number, got {word[:40]!r}") from None
    return values
