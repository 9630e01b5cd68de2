"""Repeats a small eager call without working out its arguments again.

Checking, aligning and planning take longer than the kernel of a small call. So a function that is
often one launch has a planner beside it, which makes the same checks and returns that launch. The
launch is kept under the tensors' layouts and the options.
"""

import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interpol import _backends
from interpol._core.recent import Recent
from interpol._dispatch.internals import binding

_launches = Recent()
_SCALARS = frozenset([str, int, float, bool, type(None), torch.dtype])


def records(tensors: Any) -> bool:
    """Whether autograd would record a call on these."""
    if torch.is_grad_enabled():
        for t in tensors:
            if getattr(t, "requires_grad", False):
                return True
    return False


def key_of(options: tuple[Any, ...]) -> Any:
    """None for options that make no key. Equality alone would not do: 8 == 8.0 == True + 7."""
    kinds = tuple(map(type, options))
    if _SCALARS.issuperset(kinds):
        return options, kinds
    try:
        return pickle.dumps([str(v) if type(v) is torch.dtype else v for v in options])
    except Exception:  # An option may be any object. The checks will say what is wrong with it.
        return None


@binding.opaque
def _call(
    name: str, run: Callable[..., Tensor], plan: Callable[..., Any], tensors: Any, options: Any
) -> Tensor:
    autocasts, profiles = binding.watchers()
    key = [plan, _backends.chosen.get(), records(tensors)]
    for t in tensors:
        if t is None:
            key.append(None)
        elif type(t) is not Tensor:
            return run(*tensors, options)
        else:
            key += t.shape, t.stride(), t.dtype, t.get_device()
    if binding.needs_dispatcher(tensors):
        return run(*tensors, options)
    if (exact := key_of(options)) is None:
        return run(*tensors, options)
    known = (
        *key,
        exact,
        autocasts and (torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")),
    )
    if (launch := _launches.get(known, False)) is False:
        launch = _launches.keep(known, plan(*tensors, options))
    if launch is None:
        return run(*tensors, options)
    try:
        return (
            binding.watched(name, launch, *tensors) if autocasts or profiles else launch(*tensors)
        )
    except (_backends.UnavailableError, _backends.TooManyAxesError):
        _launches[known] = None  # The general route falls back, or says why it cannot.
    return run(*tensors, options)


def call(
    name: str, run: Callable[..., Tensor], plan: Callable[..., Any], tensors: Any, options: Any
) -> Tensor:
    """``run(*tensors, options)``, or the launch that ``plan(*tensors, options)`` once returned.

    `plan` returns None for a call that is more than one launch. `name` is for the profiler.
    """
    if torch.compiler.is_compiling():
        return run(*tensors, options)
    return _call(name, run, plan, tensors, options)
