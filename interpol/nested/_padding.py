"""Components to one padded tensor with a mask, and back."""

import torch
import torch.nn.functional as F
from torch import Tensor

from interpol.nested._structure import Structure, unflatten


def _stack(items: list[Tensor], lengths: tuple[int, ...], blank: Tensor) -> list[Tensor]:
    """Joins the lists of one level, each filled up to the longest with blanks."""
    longest = max(lengths, default=0)
    groups = unflatten(((len(lengths),), lengths), items)
    if longest == 0:
        return [blank.new_zeros((0, *blank.shape)) for _ in groups]
    return [torch.stack(group + [blank] * (longest - len(group))) for group in groups]


def pad(structure: Structure, leaves: list[Tensor], like: Tensor) -> Tensor:
    """Stacks, since writing into slices would copy the whole gradient for each component."""
    shape = [max(sizes) for sizes in zip(*(t.shape for t in leaves), strict=True)]
    items = [
        F.pad(t, [n for d in reversed(range(t.dim())) for n in (0, shape[d] - t.shape[d])])
        for t in leaves
    ]
    for lengths in reversed(structure):
        items = _stack(items, lengths, like.new_zeros(()).expand(shape))
        shape = [max(lengths, default=0), *shape]
    return items[0]


def mask(structure: Structure, leaves: list[Tensor], rank: int, device: torch.device) -> Tensor:
    """True on the data, over the first `rank` axes of the padded tensor."""
    true = torch.ones((), dtype=torch.bool, device=device)
    if rank == 0:
        return true if structure[0][0] else ~true
    if rank < len(structure):
        return pad(structure[:rank], [true] * len(structure[rank]), true)
    return pad(structure, [true.expand(t.shape[: rank - len(structure)]) for t in leaves], true)


def _extent(name: str, mask: Tensor) -> list[int]:
    """The sizes of the block, at the start of each axis, on which the mask is true."""
    rows = [mask.movedim(d, 0).unsqueeze(-1).flatten(1).any(1) for d in range(mask.dim())]
    sizes = [int(row.sum()) for row in rows]
    if not mask[tuple(slice(n) for n in sizes)].all():
        raise RuntimeError(
            f"{name}: the mask of each component must be true on one block, at the start of each "
            "axis; it has a hole, or padding before the data"
        )
    return sizes


def unpad(name: str, tensor: Tensor, mask: Tensor, depth: int) -> tuple[Structure, list[Tensor]]:
    """Views of the data. The mask has `depth` axes or more."""
    levels, pairs, scalar = [], [(tensor, mask)], mask.dim() == depth
    for level in range(depth):
        groups = [list(zip(t.unbind(), m.unbind(), strict=True)) for t, m in pairs]
        # Padding of a nested axis trails. On the first axis there is none, so a blank entry
        # there is an empty list or an empty component, if the mask has an axis to say so.
        if level > 0 or (scalar and depth == 1):
            for group in groups:
                while group and not group[-1][1].any():
                    group.pop()
        levels.append(tuple(len(group) for group in groups))
        pairs = [pair for group in groups for pair in group]
    return tuple(levels), [t[tuple(slice(n) for n in _extent(name, m))] for t, m in pairs]
