"""The one seam through which operators take ragged batches. `interpol.nested` is its other side."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from interpol._dispatch.fx import as_wrapper, tracer_of

# What an argument holds, which says how it is dealt out to the images of a batch:
#   batch     (N, ...)
#   image     (..., [C], *spatial), whose D is that of the field or matrix beside it
#   field     (..., *spatial, D)
#   matrix    (..., rows, D + 1)
#   sizes     one value for all the images, or a list with a sequence for each
#   boxes     rows that start with the index of their image, or a list with a tensor for each
#   per_box   a row for each box
Role = Literal["batch", "image", "field", "matrix", "sizes", "boxes", "per_box"]
Roles = dict[str, tuple[int, Role]]  # a parameter's name, to its position and role

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Ragged:
    """A batch that runs an operator on its images one by one."""

    def _run_operator(
        self, function: Callable[..., Any], roles: Roles, args: Any, kwargs: Any
    ) -> Any:
        raise NotImplementedError

    def _outline(self) -> Tensor:
        raise NotImplementedError


def outline(batch: Tensor) -> Tensor:
    """A dense batch, or a stand-in with no data for a ragged one, which has its largest sizes."""
    if not torch.jit.is_scripting():  # noqa: SIM102  TorchScript would compile the class
        if isinstance(batch, Ragged):
            return batch._outline()
    return batch


def listed(items: list[Tensor]) -> list[Tensor]:
    """A list with a tensor for each image, which may have come as a ragged batch."""
    if not torch.jit.is_scripting():  # noqa: SIM102  TorchScript would compile the class
        if isinstance(items, Ragged):
            return list(items)
    return items


def _with_listed_sizes(roles: Roles, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments for a traced graph, which TorchScript takes only if sizes are lists."""
    sizes = {key for name, (at, role) in roles.items() if role == "sizes" for key in (name, at)}

    def own(key: str | int, value: Any) -> Any:
        return list(value) if key in sizes and isinstance(value, tuple) else value

    return tuple(own(*item) for item in enumerate(args)), {k: own(k, v) for k, v in kwargs.items()}


def ragged(**roles: Role) -> Callable[[_Function], _Function]:
    """Lets the named parameters of an operator be ragged. The other arguments are shared."""

    def decorate(function: _Function) -> _Function:
        parameters = function.__code__.co_varnames
        placed = {name: (parameters.index(name), role) for name, role in roles.items()}
        reach = 1 + max(position for position, role in placed.values() if role != "sizes")

        def operator(*args: Any, **kwargs: Any) -> Any:
            if tracer := tracer_of(args, kwargs):
                arguments = _with_listed_sizes(placed, args, kwargs)
                return tracer.create_proxy("call_function", operator, *arguments)
            for value in args[:reach]:
                if isinstance(value, Ragged):
                    return value._run_operator(function, placed, args, kwargs)
            if len(args) < reach:
                for value in kwargs.values():
                    if isinstance(value, Ragged):
                        return value._run_operator(function, placed, args, kwargs)
            return function(*args, **kwargs)

        return as_wrapper(operator, function)

    return decorate
