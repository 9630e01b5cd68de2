"""Repeats a small eager call without working out its arguments again.

Checking, aligning and planning take longer than the kernel of a small call. When a call turns
out to be one kernel from its two operands into its result, the launch is remembered under the
operands' layout and the options.
"""

import enum
import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interpol import _backends
from interpol._backends.compiled import Launch, launches
from interpol._engine.internals import binding

_Launch = Callable[[Tensor, Tensor], Tensor]
_CAPACITY = 1024
_known: dict[Any, Any] = {}


def _is_constant(option: Any) -> bool:
    if isinstance(option, tuple):
        return all(map(_is_constant, option))
    return option is None or isinstance(option, (numbers.Number, str, enum.Enum))


def _as_launch(runs: list[Launch], input: Tensor, coords: Tensor, out: Tensor) -> _Launch | None:
    if len(runs) != 1 or (again := runs[0].again) is None:
        return None
    used = [t if t is None else t.data_ptr() for t in (*runs[0].operands, runs[0].result)]
    if used != [input.data_ptr(), coords.data_ptr(), out.data_ptr()]:
        return None
    shape, strides, dtype, device = tuple(out.shape), out.stride(), out.dtype, out.device

    def launch(input: Tensor, coords: Tensor) -> Tensor:
        out = torch.empty_strided(shape, strides, dtype=dtype, device=device)
        again(input, coords, out)
        return out

    return launch


def _learn(key: Any, compute: Any, input: Tensor, coords: Tensor, options: Any) -> Tensor:
    runs: list[Launch] = []
    token = launches.set(runs)
    try:
        out = compute(input, coords, *options)
    finally:
        launches.reset(token)
    if len(_known) >= _CAPACITY:
        _known.clear()
    if _is_constant(options):
        _known[key] = _as_launch(runs, input, coords, out)
    return out


@binding.opaque
def _call(compute: Callable[..., Tensor], input: Tensor, coords: Tensor, options: Any) -> Tensor:
    if (
        type(input) is not Tensor
        or type(coords) is not Tensor
        or ((input.requires_grad or coords.requires_grad) and torch.is_grad_enabled())
        or binding.needs_dispatcher((input, coords))
    ):
        return compute(input, coords, *options)
    if list in map(type, options):
        options = tuple([tuple(v) if type(v) is list else v for v in options])
    key = (
        (compute, _backends.chosen.get(), options),
        (input.shape, input.stride(), input.dtype, input.get_device()),
        (coords.shape, coords.stride(), coords.dtype, coords.get_device()),
    )
    try:
        launch = _known.get(key, False)
    except TypeError:  # An option is an array.
        launch = None
    if launch is False:
        return _learn(key, compute, input, coords, options)
    return compute(input, coords, *options) if launch is None else launch(input, coords)


def call(compute: Callable[..., Tensor], input: Tensor, coords: Tensor, options: Any) -> Tensor:
    """``compute(input, coords, *options)``, which must depend on nothing else."""
    if torch.compiler.is_compiling():
        return compute(input, coords, *options)
    return _call(compute, input, coords, options)
