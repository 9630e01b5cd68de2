"""How each kind of torch function acts on a ragged batch. Each is a `Rule`."""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from interpol.nested import _structure
from interpol.nested._leafwise import Call, mismatch
from interpol.nested._tensor import TRAITS, NestedTensor, assemble, parse

Args = Sequence[Any]
Keywords = dict[str, Any]


def _call(function: Any, args: Args, kwargs: Keywords) -> Call:
    call = Call(function, args, kwargs)
    if kwargs.get("out") is not None:
        raise TypeError(f"{call.name}: out= does not work with a NestedTensor")
    return call


def _input(call: Call, keyword: str = "input") -> NestedTensor:
    """Deals out the first argument, which alone may be nested."""
    key = call.key(0, keyword)
    call.deal_nested([key])
    return call.nested[key]


def _check_in_place(call: Call) -> None:
    """A wrong size must not be found when the components before it have been overwritten."""
    target = call.key(0, "input")
    if target not in call.nested:
        raise RuntimeError(f"{call.name}: cannot write a NestedTensor into a dense tensor")
    for key, value in call.values.items():
        if key == target or not isinstance(value, (Tensor, NestedTensor)):
            continue
        for i, own in enumerate(call.dealt[target]):
            other = call.dealt[key][i].shape[1:] if key in call.dealt else value.shape
            pairs = zip(reversed(other), reversed(own.shape), strict=False)
            if len(other) >= own.dim() or any(m != n and m != 1 for m, n in pairs):
                raise RuntimeError(
                    f"{call.name}: in {_structure.locate(call.structure, i)}: an operand of shape "
                    f"{list(other)} does not broadcast to {list(own.shape[1:])}"
                )


def elementwise(function: Any, args: Args, kwargs: Keywords) -> Any:
    call = _call(function, args, kwargs)
    if call.name == "where" and len(call.values) == 1:
        raise NotImplementedError("where: with a NestedTensor, give the two values to choose from")
    call.deal_nested()
    rank = max(value.tensor_dim() for value in call.nested.values())
    for key, value in call.values.items():
        if isinstance(value, Tensor) and sum(call.structure[-1]) > 0:
            call.deal_dense(key, value.dim() - rank)
    if call.name.endswith("_"):
        _check_in_place(call)
    return call.run()


def operator(function: Any, args: Args, kwargs: Keywords) -> Any:
    """A Python operator, which leaves an operand of another type to that type."""
    if not isinstance(args[1], (NestedTensor, Tensor, numbers.Number)):
        return NotImplemented
    return elementwise(function, args, kwargs)


def conversion(function: Any, args: Args, kwargs: Keywords) -> Any:
    """Only the first argument has components. In ``a.to(b)``, b gives a dtype and a device."""
    if args:
        args = [args[0], *(a._like if isinstance(a, NestedTensor) else a for a in args[1:])]
    call = _call(function, args, kwargs)
    if not call.nested:
        return call.apply({})
    input = _input(call)
    if input._stored:
        return call.run()
    call.values.pop("memory_format", None)
    return assemble(call.structure, [], False, call.apply({call.key(0, "input"): input._like}))


def _own_axes(call: Call, input: NestedTensor, dim: Any, added: int = 0) -> Any:
    """The same axes, in a component that is a batch of one."""
    if isinstance(dim, (list, tuple)) and dim:
        return [_own_axes(call, input, d, added) for d in dim]
    if not isinstance(dim, int):
        raise TypeError(f"{call.name}: a NestedTensor needs integer axes, got {dim!r}")
    if not input._stored:  # With no component, the rank is unknown.
        return dim
    axis = input._axis(call.name, dim, added) - input.nested_dim()
    if axis < 0:
        raise NotImplementedError(
            f"{call.name}: dim {dim} is a nested axis; "
            f"those of the components start at {input.nested_dim()}"
        )
    return axis + 1


def along(*keywords: str, added: int = 0) -> Any:
    """The rule of a function whose arguments after the first, so named, are axes."""

    def rule(function: Any, args: Args, kwargs: Keywords) -> Any:
        call = _call(function, args, kwargs)
        input = _input(call)
        for position, keyword in enumerate(keywords, 1):
            key = call.key(position, keyword)
            call.values[key] = _own_axes(call, input, call.values.get(key), added)
        return call.run()

    return rule


def reduction(function: Any, args: Args, kwargs: Keywords) -> Any:
    """Along axes of the components, or else over everything into one ordinary scalar."""
    call = _call(function, args, kwargs)
    if call.values.get(call.key(1, "dim")) is not None:
        return along("dim")(function, args, kwargs)
    if call.values.get(call.key(2, "keepdim")):
        raise TypeError(f"{call.name}: keepdim needs a dim, for a NestedTensor")
    input = _input(call)
    parts = input._stored or [input._like]
    if call.name not in ("sum", "mean"):
        return function(torch.stack([function(t) for t in parts if t.numel()] or parts[:1]))
    dtype = kwargs.get("dtype") or input.dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        if call.name == "mean":
            raise RuntimeError(f"mean: the dtype must be floating-point or complex, got {dtype}")
        return torch.stack([t.sum(dtype=kwargs.get("dtype")) for t in parts]).sum(
            dtype=kwargs.get("dtype")
        )
    # Half precision would round, or overflow, in the partial sums.
    wide = torch.promote_types(dtype, torch.float32)
    total = torch.stack([t.sum(dtype=wide) for t in parts]).sum()
    return (total / input.numel() if call.name == "mean" else total).to(dtype)


def cat(function: Any, args: Args, kwargs: Keywords) -> Any:
    call = _call(function, args, kwargs)
    key, axis = call.key(0, "tensors"), call.key(1, "dim")
    parts, dim = call.values[key], call.values.get(axis, 0)
    if isinstance(parts, NestedTensor) or not all(isinstance(p, NestedTensor) for p in parts):
        raise TypeError("cat: tensors must be a list that holds nested tensors only")
    if parts[0]._axis("cat", dim) == 0:
        entries = [entry for part in parts for entry in part]
        structure, leaves = parse("cat", entries)
        _structure.check_components("cat", structure, leaves, *TRAITS)
        return assemble(structure, [t.clone() for t in leaves], False, parts[0]._like)
    call.structure = parts[0]._structure
    for part in parts:
        if part._structure != call.structure:
            raise mismatch("cat", call.structure, part._structure)
    call.values[axis] = _own_axes(call, parts[0], dim)
    call.dealt[key] = list(zip(*(part._batches() for part in parts), strict=True))
    return assemble(call.structure, call.each(), True, parts[0]._like)


def batch_norm(function: Any, args: Args, kwargs: Keywords) -> Any:
    """In training, torch's kernel sees the positions of all the components as one long row."""
    call = _call(function, args, kwargs)
    input, key = _input(call), call.key(0, "input")
    if not call.values.get(call.key(5, "training")) or not input._stored:
        return call.run()
    if input.tensor_dim() == 0 or input.size(input.nested_dim()) is None:
        raise RuntimeError(
            "batch_norm: components must be (C, *spatial) with one C, "
            f"got a NestedTensor of size {input.shape}"
        )
    rows = [t.unsqueeze(-1).flatten(2) for t in call.dealt[key]]
    parts = call.apply({key: torch.cat(rows, 2)}).split([row.shape[2] for row in rows], 2)
    # Autograd forbids an in-place activation on the views that split gives.
    outs = [
        part.reshape(t.shape).clone(memory_format=torch.contiguous_format)
        for part, t in zip(parts, call.dealt[key], strict=True)
    ]
    return assemble(call.structure, outs, True)
