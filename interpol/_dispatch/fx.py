"""Lets torch.fx.symbolic_trace record a function as one node, as it does the peers'."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.fx import Proxy

from interpol._dispatch.internals import may_be_symbolic

_Function = TypeVar("_Function", bound=Callable[..., Any])


def tracer_of(*values: Any) -> Any:
    """The tracer of any Proxy among the values, however nested. Else None."""
    if torch.compiler.is_compiling() or not may_be_symbolic():
        return None
    leaves: list[Any] = []
    torch.fx.node.map_aggregate(values, leaves.append)
    return next((value.tracer for value in leaves if isinstance(value, Proxy)), None)


def as_wrapper(wrapper: Any, function: _Function) -> _Function:
    # torch.compile limits the recompilations of a code object, so each function has its own.
    wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
    wrapper.__prepare_scriptable__ = lambda: function
    return cast(_Function, functools.wraps(function)(wrapper))


def leaf(function: _Function) -> _Function:
    """`ragged` does this too."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if tracer := tracer_of(args, kwargs):
            return tracer.create_proxy("call_function", wrapper, args, kwargs)
        return function(*args, **kwargs)

    return as_wrapper(wrapper, function)
