"""Names a specialised kernel, and gives the text that NVRTC compiles for it."""

import ctypes
import functools
import re
from pathlib import Path
from typing import NamedTuple

import torch

import interpol
from interpol._backends.compiled import UnavailableError
from interpol._backends.structs import TYPES, layout_of

OPTIONS = ("--std=c++17",)

# The C++ type for each code of structs.TYPES.
C_TYPES = (
    "interpol::Half",
    "interpol::BFloat",
    "float",
    "double",
    "unsigned char",
    "signed char",
    "unsigned short",
    "short",
    "unsigned",
    "int",
    "long long",
)


def number_type(code: int) -> str:
    """The storage of a number, and not of a label: an integer is rounded and clamped."""
    return C_TYPES[code] if code <= TYPES[torch.float64] else f"interpol::Level<{C_TYPES[code]}>"


_INCLUDE = re.compile(r'#include "(.+)"')


class Kernel(NamedTuple):
    """One specialisation of an entry point."""

    file: str  # in cuda/device
    entry: str
    arguments: tuple[str | int, ...]  # of the template
    params: type[ctypes.Structure]  # its one parameter, named as in C++

    @property
    def expression(self) -> str:
        return template(self.entry, *self.arguments)

    @property
    def source(self) -> str:
        return f"{_expanded(root() / 'device' / self.file)}\n{_layout_checks(self.params)}"


@functools.cache
def _layout_checks(params: type[ctypes.Structure]) -> str:
    """Asserts that each field lies where Python puts it."""
    lines = []
    for name, (offset, size) in layout_of(params).items():
        struct, _, field = f"interpol::{name}".partition(".")
        place = f"INTERPOL_OFFSET({struct}, {field}) == {offset} && " if field else ""
        sized = f"sizeof({struct}::{field})" if field else f"sizeof({struct})"
        lines.append(f'static_assert({place}{sized} == {size}, "Python has another {name}");\n')
    return "".join(lines)


def template(name: str, *arguments: str | int) -> str:
    words = [a if isinstance(a, str) else str(int(a)) for a in arguments]
    return f"interpol::{name}<{', '.join(words)}>" if words else f"interpol::{name}"


@functools.cache
def root() -> Path:
    """The folder of the sources: inside the package in a wheel, and beside it in a checkout."""
    package = Path(interpol.__file__).parent
    for folder in (package / "_sources" / "cuda", package.parent / "cuda"):
        if (folder / "device" / "kernel.h").is_file():
            return folder
    raise UnavailableError(f"{package} has no kernel sources; reinstall interpol-engine")


@functools.cache
def _expanded(path: Path) -> str:
    """The file with our headers written in. CuPy's disk cache does not look into an #include."""
    seen: set[Path] = set()

    def lines(path: Path) -> list[str]:
        if path in seen:
            return []
        seen.add(path)
        name = f"{path.parent.name}/{path.name}"
        out = [f'#line 1 "{name}"']
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if included := _INCLUDE.match(line):
                out += lines((path.parent / included[1]).resolve())
                out.append(f'#line {number + 1} "{name}"')
            else:
                out.append("" if line == "#pragma once" else line)
        return out

    return "\n".join(lines(path.resolve()))
