"""The rule of layers and of interpol's operators, from the roles of their arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from interpol._dispatch.ragged import Role, Roles
from interpol.nested import _structure
from interpol.nested._leafwise import Call, Key
from interpol.nested._tensor import NestedTensor, Rule


def by_roles(roles: Roles) -> Rule:
    def rule(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        call = Call(function, args, kwargs)
        keys = {call.key(position, name): role for name, (position, role) in roles.items()}
        given = {key: role for key, role in keys.items() if call.values.get(key) is not None}
        return _pool_regions(call, given) if "boxes" in given.values() else _layer(call, given)

    return rule


def _layer(call: Call, roles: dict[Key, Role]) -> Any:
    tensors: dict[Key, Role] = {key: role for key, role in roles.items() if role != "sizes"}
    call.deal_nested(tensors)
    if sum(call.structure[-1]) == 0:
        return call.run()
    for key, role in roles.items():
        if role == "sizes":
            _deal_sizes(call, key)
        elif isinstance(call.values[key], Tensor):
            call.deal_dense(key, _nested_axes(call, tensors, key))
    return call.run()


def _nested_axes(call: Call, roles: dict[Key, Role], dense: Key) -> int:
    """How many of the first axes of a dense argument stand for nested ones."""
    if roles[dense] == "batch":
        return len(call.structure)
    # As in the engine, batch axes broadcast from the right, and components may have their own.
    key, role = next((key, role) for key, role in roles.items() if role != "image")
    coords = call.dealt[key][0] if key in call.nested else call.values[key]
    if not isinstance(coords, Tensor) or coords.dim() == 0:
        return 0  # The operator says what is wrong.
    ndim = coords.shape[-1] - (role == "matrix")
    tails = {key: 2 if role == "matrix" else ndim + 1 for key, role in roles.items()}
    own = max(0, *(value.tensor_dim() - tails[key] for key, value in call.nested.items()))
    return call.values[dense].dim() - tails[dense] - own


def _is_table(value: Any) -> bool:
    """Whether this is a list of sequences, and not one sequence of numbers."""
    if isinstance(value, (list, tuple)):
        return any(isinstance(v, (list, tuple)) or getattr(v, "ndim", 0) > 0 for v in value)
    return getattr(value, "ndim", 0) > 1


def _deal_sizes(call: Call, key: Key) -> None:
    if not _is_table(call.values[key]):
        return
    structure, sizes = _structure.flatten(call.name, call.values[key], _is_table)
    if structure != call.structure:
        raise RuntimeError(
            f"{call.name}: a size for each component needs a list of "
            f"{_structure.describe(call.structure)}, got {_structure.describe(structure)}"
        )
    call.dealt[key] = [size.tolist() if hasattr(size, "tolist") else size for size in sizes]


def _group_rows(name: str, rois: Tensor, images: int) -> tuple[Tensor, list[int]]:
    """The order that sorts boxes by image, and how many each image has."""
    index = rois[:, 0].detach().cpu()
    wrong = (~((index >= 0) & (index < images))).nonzero()
    if len(wrong):
        row = int(wrong[0])
        raise IndexError(
            f"{name}: row {row} of the boxes starts with the image index {index[row].item():g}, "
            f"but the images are 0 to {images - 1}"
        )
    index = index.long()
    return index.argsort(stable=True).to(rois.device), index.bincount(minlength=images).tolist()


def _pool_regions(call: Call, roles: dict[Key, Role]) -> Tensor:
    """Every region has one size, so the result is dense, and in the order of the boxes."""
    keys = {role: key for key, role in roles.items()}
    if keys["boxes"] in call.nested:
        call.values[keys["boxes"]] = list(call.nested.pop(keys["boxes"]))
    if not call.nested:
        return call.apply({})
    call.structure = next(iter(call.nested.values()))._structure
    call.deal_nested([keys["batch"]])
    input, boxes = call.nested[keys["batch"]], call.values[keys["boxes"]]
    if input.nested_dim() > 1 or input.dim() < 2 or input.size(1) is None:
        raise RuntimeError(
            f"{call.name}: input must be one list of images (C, *spatial), at least one, with one "
            f"C, got a NestedTensor of size {input.shape}"
        )

    order = None
    if isinstance(boxes, Tensor) and boxes.dim() == 2 and boxes.shape[1] > 0:
        order, counts = _group_rows(call.name, boxes, len(input))
        rois = torch.cat([boxes.new_zeros(len(boxes), 1), boxes[order, 1:]], 1)
        call.dealt[keys["boxes"]] = list(rois.split(counts))
    elif isinstance(boxes, (list, tuple)) and all(
        isinstance(own, Tensor) and own.dim() > 0 for own in boxes
    ):
        if any(len(own) for own in boxes[len(input) :]):
            raise IndexError(
                f"{call.name}: boxes has {len(boxes)} tensors, for a batch of {len(input)} images"
            )
        boxes = boxes[: len(input)]
        missing = len(input) - len(boxes)
        counts = [len(own) for own in boxes] + [0] * missing
        call.dealt[keys["boxes"]] = [[own] for own in boxes] + [[]] * missing
    else:
        # The operator says what is wrong, in its own words and with its own type of error.
        return torch.cat(call.each())

    if "per_box" in keys:
        rows = call.values[keys["per_box"]]
        if len(rows) != sum(counts):
            raise RuntimeError(
                f"{call.name}: {sum(counts)} boxes need as many rows of offsets, got {len(rows)}"
            )
        call.dealt[keys["per_box"]] = list((rows if order is None else rows[order]).split(counts))
    out = torch.cat(call.each())
    return out if order is None else out.index_select(0, order.argsort())


def interpolate(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> NestedTensor:
    if kwargs.get("size") is not None and kwargs.get("scale_factor") is not None:
        raise RuntimeError("interpolate: give either size or scale_factor, not both")
    roles: Roles = {"input": (0, "batch"), "size": (1, "sizes"), "scale_factor": (2, "sizes")}
    return by_roles(roles)(function, args, kwargs)
