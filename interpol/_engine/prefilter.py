"""The Prefilter primitive. It is linear, and its adjoint is itself with `transpose` flipped."""

from typing import Any

import torch
from torch import Tensor

from interpol._backends.filters import FilterOptions
from interpol._engine.primitive import Primitive, batch_first


class _Prefilter(Primitive):
    name, record, tensors = "prefilter", FilterOptions, 1
    linear = True
    schema = (
        "(Tensor samples, ScalarType dtype, int[] order, int[] bound, int[] dims, bool transpose)"
        " -> Tensor"
    )

    def check(self, samples: Tensor, o: FilterOptions) -> None:
        if samples.is_complex() or not o.dtype.is_floating_point:
            raise ValueError(
                f"expected real numbers, got {samples.dtype} for a result of {o.dtype}"
            )

    def fake(self, samples: Tensor, o: FilterOptions) -> Tensor:
        return samples.new_empty(samples.shape, dtype=o.dtype)

    def vmap(self, size: int, dims: Any, samples: Tensor, o: FilterOptions) -> Any:
        return self(batch_first(samples, dims[0]), o)

    def vjp(self, needs: Any, cotangents: Any, samples: None, o: FilterOptions) -> list[Tensor]:
        return [self(cotangents[0], o._replace(transpose=not o.transpose))]

    def jvp(self, tangents: Any, samples: None, o: FilterOptions) -> Any:
        return self(tangents[0], o)


_PREFILTER = _Prefilter()


def prefilter(samples: Tensor, o: FilterOptions) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.prefilter(samples, *o)
    else:
        return _PREFILTER(samples, o)
