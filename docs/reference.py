"""Writes reference.md from the signatures and docstrings. Run it with ``make reference``."""

import enum
import functools
import importlib
import inspect
import re
from pathlib import Path
from typing import Any

import torch

PAGE = Path(__file__).with_suffix(".md")
# Each module, and the page that explains it.
MODULES = {
    "interpol": "conventions",
    "interpol.bounds": "conventions",
    "interpol.splines": "conventions",
    "interpol.functional": "migration",
    "interpol.ndimage": "migration",
    "interpol.ops": "detection",
    "interpol.nested": "nested",
    "interpol.fields": "registration",
    "interpol.registration": "registration",
    "interpol.io": "formats",
    "interpol.tiled": "tiled",
    "interpol.testing": "testing",
    "interpol.backend": "architecture",
    "interpol.cli": "cli",
}
INTRODUCTION = """# API reference

<!-- Written by reference.py from the docstrings. Edit those, and run `make reference`. -->

These are the public names. `interpol.api` repeats some of them, as torch-interpol's does, and so do
[torchvision's import paths](detection.md). Anything else may change. `help(name)` also shows the
types and an example.
"""


class _Verbatim(str):
    __repr__ = str.__str__


def _signature(name: str, value: Any) -> str:
    parameters = []
    for p in inspect.signature(value).parameters.values():
        default = p.default
        if inspect.isclass(default) and default is not p.empty:
            default = _Verbatim(f"{default.__module__}.{default.__name__}")
        # A module with no constructor of its own shows torch's.
        if p.name != "self" and getattr(value, "__init__", None) is not torch.nn.Module.__init__:
            parameters.append(p.replace(annotation=p.empty, default=default))
    return f"{name}{inspect.Signature(parameters)}"


def _text(value: Any) -> str:
    """The docstring as Markdown, without its examples."""
    paragraphs = []
    for paragraph in inspect.cleandoc(value.__doc__ or "").replace("``", "`").split("\n\n"):
        if paragraph.startswith("Args:"):
            paragraph = re.sub(r"\n {4}(\S.*?): ", r"\n- `\1`: ", paragraph)[len("Args:\n") :]
            paragraph = re.sub(r"\n {8}", "\n  ", paragraph)
        elif paragraph.startswith(("Returns:", "Raises:")):
            paragraph = re.sub(r"\n +", "\n", paragraph).replace(":\n", ": ", 1)
        if not paragraph.startswith(">>>"):
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def _members(kind: type) -> list[str]:
    """The documented methods and properties that the package defines."""
    own = [base for base in kind.__mro__[::-1] if base.__module__.startswith("interpol")]
    lines = []
    for name, member in {k: v for base in own for k, v in vars(base).items()}.items():
        if name.startswith("_"):
            continue
        if isinstance(member, property | functools.cached_property):
            title = name
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            member = getattr(kind, name)
            title = _signature(name, member)
        else:
            continue
        if member.__doc__:
            lines.append(
                f"- `{title}`: " + _text(member).replace("\n", "\n  ").replace("  \n", "\n")
            )
    return lines


def _entry(name: str, value: Any) -> list[str]:
    if not callable(value):
        return [f"### {name}", f"A variable, `{value}` by default."]
    if value.__name__ != name:
        return [f"### {name}", f"Another name for `{value.__name__}`."]
    if isinstance(value, enum.EnumType):
        names = ", ".join(f"`{key}` = {int(member)}" for key, member in value.__members__.items())
        return [f"### {name}", _text(value), names + "."]
    members = _members(value) if inspect.isclass(value) else []
    listed = ["Members:", "\n".join(members)] if members else []
    return [f"### {name}", f"`{_signature(name, value)}`", _text(value), *listed]


def page() -> str:
    contents = ", ".join(f"[{name}](#{name.replace('.', '')})" for name in MODULES)
    parts = [INTRODUCTION.strip(), contents]
    for name, guide in MODULES.items():
        module = importlib.import_module(name)
        parts += [f"## {name}", f"See [{guide}.md]({guide}.md)."]
        for member in sorted(module.__all__, key=str.lower):
            if not inspect.ismodule(value := getattr(module, member)):
                parts += _entry(member, value)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
