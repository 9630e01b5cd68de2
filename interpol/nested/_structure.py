"""The shape of a nested list, apart from its items.

It is the lengths of the lists at each level: ``[[a, b], [c]]`` is ``((2,), (2, 1))``, with the
items ``[a, b, c]``. So an operation is one flat loop, whatever the depth.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from torch import Tensor

Structure = tuple[tuple[int, ...], ...]


def flatten(name: str, data: Any, is_list: Callable[[Any], bool]) -> tuple[Structure, list[Any]]:
    levels: list[tuple[int, ...]] = []
    items = [data]
    while any(lists := [is_list(item) for item in items]):
        if not all(lists):
            other = type(items[lists.index(False)]).__name__
            raise RuntimeError(
                f"{name}: components must all lie at one depth, "
                f"but depth {len(levels)} holds both a list and a {other}"
            )
        groups = [item.unbind() if isinstance(item, Tensor) else item for item in items]
        levels.append(tuple(len(group) for group in groups))
        items = [item for group in groups for item in group]
    return tuple(levels), items


def unflatten(structure: Structure, items: Sequence[Any], kind: Any = list) -> Any:
    for lengths in reversed(structure):
        rest = iter(items)
        items = [kind(islice(rest, n)) for n in lengths]
    return items[0]


def repeat(items: list[Any], levels: Structure) -> list[Any]:
    """Each item, once for each of the leaves that `levels` hang under it."""
    for lengths in levels:
        items = [item for item, n in zip(items, lengths, strict=True) for _ in range(n)]
    return items


def child(structure: Structure, index: int) -> tuple[Structure, slice]:
    """The structure of one outer entry, and where its items lie."""
    levels, start, stop = [], index, index + 1
    for lengths in structure[1:]:
        levels.append(lengths[start:stop])
        start, stop = sum(lengths[:start]), sum(lengths[:stop])
    return tuple(levels), slice(start, stop)


def paths(structure: Structure) -> list[tuple[int, ...]]:
    """Each leaf's index on every nested axis."""
    found: list[tuple[int, ...]] = [()]
    for lengths in structure:
        found = [(*path, i) for path, n in zip(found, lengths, strict=True) for i in range(n)]
    return found


def describe(structure: Structure) -> str:
    lengths = unflatten(structure[:-1], structure[-1])
    return f"length {lengths}" if len(structure) == 1 else f"lengths {lengths}"


def locate(structure: Structure, leaf: int) -> str:
    return f"component {list(paths(structure)[leaf])}"


def check_components(name: str, structure: Structure, items: list[Any], *traits: str) -> None:
    """All are tensors, and agree with the first in each of these attributes."""
    for i, item in enumerate(items):
        if not isinstance(item, Tensor):
            raise RuntimeError(
                f"{name}: components must be tensors, "
                f"but {locate(structure, i)} is a {type(item).__name__}"
            )
        for trait in traits:
            first, own = getattr(items[0], trait), getattr(item, trait)
            if own != first:
                word = "rank" if trait == "ndim" else trait
                raise RuntimeError(
                    f"{name}: components must have one {word}, but {locate(structure, 0)} has "
                    f"{first} and {locate(structure, i)} has {own}"
                )
