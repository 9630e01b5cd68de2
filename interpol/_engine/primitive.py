"""Registers a kernel and its rules as one torch operator."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from interpol import _backends
from interpol._backends import twin
from interpol._backends.options import is_half
from interpol._engine.internals import binding
from interpol._engine.tracing import traceable

_library = torch.library.Library("interpol", "DEF")


def _exporting_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


class Primitive:
    """One operator. Its arguments are tensors, then any others, then the fields of a record.

    A subclass gives the schema and the rules, which take the record whole. The rules call
    primitives again, so they have derivatives of every order.
    """

    name: ClassVar[str]  # of the operator, and of the back ends' method
    schema: ClassVar[str]
    record: ClassVar[Any]  # a NamedTuple whose first field is the result's dtype
    tensors: ClassVar[int]  # how many arguments are tensors
    extras: ClassVar[int] = 0  # how many lie between them and the record
    linear: ClassVar[bool] = False  # the rules need no operand, and are given None

    check: Callable[..., None]  # (*args, record), on real tensors
    fake: Callable[..., Any]  # (*args, record)
    vmap: Callable[..., Any]  # (size, dims, *args, record); results have the new axis first
    vjp: Callable[..., Sequence[Tensor | None]]  # (needs, cotangents, *args, record)
    jvp: Callable[..., Any]  # (tangents, *args, record)

    def __init__(self) -> None:
        _library.define(self.name + self.schema, tags=torch.Tag.pt2_compliant_tag)
        self.op = getattr(torch.ops.interpol, self.name).default
        self._traceable = traceable(_library, self.name, self.schema)
        self._function = self._make_function()
        self._eager = binding.opaque(self._call_eagerly)
        self._implement("CompositeExplicitAutograd", lambda *a: self._kernel(*self._pack(a)))
        self._implement("Autograd", self._autograd, with_keyset=True)
        for device in ("CPU", "CUDA"):
            self._implement("Autocast" + device, functools.partial(self._autocast, device.lower()))
        torch.library.register_fake(self.op, lambda *a: self.fake(*self._pack(a)), lib=_library)
        torch.library.register_vmap(self.op, self._batched, lib=_library)

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_compiling() and not _exporting_to_onnx():
            return self.op(*args[:-1], *args[-1])
        return self._eager(*args)

    def compute(self, *args: Any) -> Any:
        """The kernel, on checked arguments."""
        return _backends.run(self.name, *args)

    def export(self, *args: Any) -> Any:
        """The same in plain torch operators, for ONNX."""
        return getattr(twin.EXPORTER, self.name)(*args)

    def _call_eagerly(self, *args: Any) -> Any:
        tensors = args[: self.tensors]
        if binding.needs_dispatcher(tensors):
            if _exporting_to_onnx():
                return self.export(*args)
            return (self._traceable if torch.jit.is_tracing() else self.op)(*args[:-1], *args[-1])
        # Two trips through the dispatcher into Python would triple the cost of a small call.
        if torch.is_grad_enabled():
            for t in tensors:
                if t is not None and t.requires_grad:
                    return self._function.apply(*tensors, (self._kernel, args[self.tensors :]))
        return self._kernel(*args)

    def _implement(self, key: str, kernel: Callable[..., Any], with_keyset: bool = False) -> None:
        _library.impl(self.name, binding.opaque(kernel), key, with_keyset=with_keyset)

    def _pack(self, args: Sequence[Any]) -> tuple[Any, ...]:
        split = self.tensors + self.extras
        return *args[:split], self.record(*args[split:])

    def _kernel(self, *args: Any) -> Any:
        self.check(*args)
        return self.compute(*args)

    def _autocast(self, device: str, *flat: Any) -> Any:
        """Arithmetic is float32 anyway, so only the result needs widening."""
        *args, options = self._pack(flat)
        if is_half(options.dtype):
            options = options._replace(dtype=torch.float32)
        with torch.autocast(device, enabled=False):
            return self.op(*args, *options)

    def _batched(self, info: Any, dims: Sequence[int | None], *flat: Any) -> tuple[Any, Any]:
        out = self.vmap(info.batch_size, dims[: self.tensors], *self._pack(flat))
        return out, (0,) * len(out) if isinstance(out, tuple) else 0

    def _autograd(self, keys: Any, *flat: Any) -> Any:
        below, args = binding.below_autograd(self.op, keys), self._pack(flat)
        if _exporting_to_onnx():  # The call is in a program that was captured earlier.
            return self.export(*args)
        state = (lambda *a: below(*a[:-1], *a[-1])), args[self.tensors :]
        return binding.apply(self._function, *args[: self.tensors], state)

    def _make_function(self) -> Any:
        def forward(ctx: Any, *args: Any) -> Any:
            *tensors, (run, ctx.rest) = args
            ctx.backend = _backends.chosen.get()
            saved = [None] * self.tensors if self.linear else tensors
            ctx.save_for_backward(*saved)
            ctx.save_for_forward(*saved)
            ctx.set_materialize_grads(False)
            return run(*tensors, *ctx.rest)

        def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
            if all(c is None for c in cotangents):
                return (None,) * (self.tensors + 1)
            with _backends.choosing(ctx.backend):
                grads = self.vjp(ctx.needs_input_grad, cotangents, *ctx.saved_tensors, *ctx.rest)
            return *grads, None

        def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
            return binding.tangent_rule(
                lambda saved: self.jvp(tangents[:-1], *saved, *ctx.rest), ctx.saved_tensors
            )

        methods = {f.__name__: staticmethod(f) for f in (forward, backward, jvp)}
        return type(self.name.title().replace("_", ""), (binding.function,), methods)


def total(terms: list[Tensor]) -> Tensor | None:
    return functools.reduce(torch.add, terms) if terms else None


def batch_first(tensor: Tensor | None, dim: int | None) -> Any:
    """Brings vmap's axis to the front, or puts an axis of size 1 there."""
    if tensor is None:
        return None
    return tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0)
