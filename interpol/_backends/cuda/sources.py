"""Names a specialised kernel, and gives the text that NVRTC compiles for it."""

import ctypes
import functools
import re
from pathlib import Path
from typing import NamedTuple

import interpol
from interpol._backends.compiled import UnavailableError

OPTIONS = ("--std=c++17",)

# The C++ type for each code of plan.TYPES.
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
        name, size = self.params.__name__, ctypes.sizeof(self.params)
        check = f'static_assert(sizeof(interpol::{name}) == {size}, "Python has another {name}");'
        return f"{_expanded(root() / 'device' / self.file)}\n{check}\n"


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
