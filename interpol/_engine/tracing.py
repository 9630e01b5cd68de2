"""Calls a registered operator under ``torch.jit.trace``.

There a size is a tensor, which the tracer cannot record in a list of integers. Making it a
constant would tie the trace to the example's batch, so a scripted function converts it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


@functools.cache
def _converter(name: str, schema: str, traced: tuple[bool, ...]) -> Any:
    kinds = [a.type.annotation_str for a in torch.parse_schema(name + schema).arguments]  # type: ignore[attr-defined]
    parameters, arguments = [], []
    for i, (kind, is_traced) in enumerate(zip(kinds, traced, strict=True)):
        parameters.append(f"a{i}: {'Tensor' if is_traced else kind}")
        arguments.append(f"torch.jit.annotate({kind}, a{i}.tolist())" if is_traced else f"a{i}")
    body = f"return torch.ops.interpol.{name}({', '.join(arguments)})"
    return torch.jit.CompilationUnit(f"def {name}({', '.join(parameters)}):\n  {body}\n")


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and any(isinstance(n, Tensor) for n in value)


def call(name: str, schema: str, args: Sequence[Any]) -> Any:
    traced = tuple(map(_holds_tensors, args))
    if not any(traced):
        return getattr(torch.ops.interpol, name)(*args)
    zero = torch.zeros([], dtype=torch.int64)
    stacked = (
        torch.stack([zero + n for n in arg]) if is_traced else arg
        for arg, is_traced in zip(args, traced, strict=True)
    )
    return getattr(_converter(name, schema, traced), name)(*stacked)
