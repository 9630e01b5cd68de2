"""The form in which ``torch.jit.trace`` records an operator.

In a trace a size is a tensor, which cannot stand in a list of integers. A constant would tie the
trace to its example's batch, so an operator with sizes has a second form that takes tensors.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _as_tensor(size: int | Tensor) -> Tensor:
    return size if isinstance(size, Tensor) else torch.full([], size, device="cpu")


def traceable(library: torch.library.Library, name: str, schema: str) -> Callable[..., Any]:
    """Defines that form, and gives a function that takes the arguments of the original."""
    op = getattr(torch.ops.interpol, name).default
    are_sizes = ["SymInt[]" in argument for argument in schema.split("->")[0].split(",")]

    def converting(target: Any, convert: Callable[[Any], Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            pairs = zip(args, are_sizes, strict=False)  # Trailing defaults are left out.
            return target(*([convert(n) for n in arg] if sizes else arg for arg, sizes in pairs))

        return call

    if not any(are_sizes):
        return op
    name = "traced_" + name
    library.define(name + schema.replace("SymInt[]", "Tensor[]"))
    for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
        library.impl(name, converting(op, int), key)
    return converting(getattr(torch.ops.interpol, name).default, _as_tensor)
