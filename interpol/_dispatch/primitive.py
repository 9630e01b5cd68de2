"""Registers a kernel and its rules as one torch operator."""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from interpol import _backends
from interpol._backends import twin
from interpol._backends.compiled import Launch
from interpol._core.types import is_half
from interpol._dispatch.internals import binding, with_older_batch, without_older_batch
from interpol._dispatch.replay import records
from interpol._dispatch.tracing import traceable

library = torch.library.Library("interpol", "DEF")

Maybe = Tensor | None
# These have an entry for each tensor argument, and a list of entries for a list of tensors.
Dims = Sequence[Any]  # the axis that vmap maps, or None
Needs = Sequence[Any]  # whether a gradient is wanted
Changes = Sequence[Any]  # a tangent or a cotangent, or None for zero


class Outline(NamedTuple):
    """Stands in for an operand whose values no wanted gradient needs."""

    shape: torch.Size
    dtype: torch.dtype


_skips_values = contextvars.ContextVar("interpol.skips_values", default=False)


@contextlib.contextmanager
def values_unneeded() -> Iterator[None]:
    """A call that autograd records runs no kernel, and leaves its result uninitialised."""
    token = _skips_values.set(True)
    try:
        yield
    finally:
        _skips_values.reset(token)


def _exporting_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _flat(operands: Sequence[Any]) -> list[Any]:
    return [t for group in operands for t in (group if isinstance(group, list) else (group,))]


def _counts(operands: Sequence[Any]) -> list[int | None]:
    return [len(group) if isinstance(group, list) else None for group in operands]


def _nested(flat: Sequence[Any], counts: Sequence[int | None]) -> list[Any]:
    """The reverse of _flat. A count of None is a single tensor."""
    items = iter(flat)
    return [next(items) if n is None else [next(items) for _ in range(n)] for n in counts]


def _first(operands: Sequence[Any]) -> Tensor:
    """The tensor whose device the call runs on."""
    first = operands[0]
    return (first[0] if first else operands[1]) if isinstance(first, list) else first


class Primitive:
    """One operator. Its arguments are tensors or lists of them, then any others, then a record.

    A subclass gives the schema and the rules, which take the record whole. The rules call
    primitives again, so they have derivatives of every order.
    """

    name: ClassVar[str]  # of the operator, and of the back ends' method
    schema: ClassVar[str]
    record: ClassVar[Any]  # a NamedTuple whose first field is the result's dtype
    tensors: ClassVar[int]  # how many arguments are tensors
    extras: ClassVar[int] = 0  # how many lie between them and the record
    linear: ClassVar[int] = 0  # the result is linear in this many leading arguments together

    check: Callable[..., None]  # (*args, record), on real tensors
    fake: Callable[..., Any]  # (*args, record)
    vmap: Callable[..., Any]  # (size, dims, *args, record); results have the new axis first
    vjp: Callable[..., Sequence[Any]]  # (needs, cotangents, *args, record)
    jvp: Callable[..., Any]  # (tangents, *args, record)

    def __init__(self) -> None:
        library.define(self.name + self.schema, tags=torch.Tag.pt2_compliant_tag)
        self.op = getattr(torch.ops.interpol, self.name).default
        self._traceable = traceable(library, self.name, self.schema)
        self._function = self._make_function()
        self._eager = binding.opaque(self._call_eagerly)
        self._implement("CompositeExplicitAutograd", lambda *a: self._kernel(*self._pack(a)))
        self._implement("Autograd", self._autograd, with_keyset=True)
        for device in ("CPU", "CUDA"):
            self._implement("Autocast" + device, functools.partial(self._autocast, device.lower()))
        torch.library.register_fake(self.op, lambda *a: self.fake(*self._pack(a)), lib=library)
        torch.library.register_vmap(self.op, self._batched, lib=library)
        if "Tensor[]" in self.schema:  # Torch's own loop over a batch cannot take lists.
            self._implement("Batched", self._batched_gradients)

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_compiling() and not _exporting_to_onnx():
            return self.op(*args[:-1], *args[-1])
        return self._eager(*args)

    def plan(self, *args: Any) -> Launch | None:
        """The launch that a plain eager call would make, if its back end plans one."""
        args = self._under_autocast(args)
        self.check(*args)
        launch = _backends.plan(self.name, _first(args), *args)
        count, rest = self.tensors, args[self.tensors :]
        if launch is None or not records(_flat(args[:count])):
            return launch

        def run(*args: Any) -> Any:
            return launch(*args[:count])

        def recorded(*tensors: Any) -> Any:
            absent = (None,) * (count - len(tensors))
            return self._record(self._function.apply, run, (*tensors, *absent, *rest))

        return recorded

    def compute(self, *args: Any) -> Any:
        """The kernel, on checked arguments."""
        return _backends.run(self.name, _first(args), *args)

    def export(self, *args: Any) -> Any:
        """The same in plain torch operators, for ONNX."""
        general = _backends.chosen.get() == "torchscript"
        return getattr(twin.GENERAL_EXPORTER if general else twin.EXPORTER, self.name)(*args)

    def decomposed(self, *args: Any) -> Any:
        """The result from other operators, for a derivative that the rules lack. Else None."""

    def linear_count(self, o: Any) -> int:
        return self.linear

    def _call_eagerly(self, *args: Any) -> Any:
        tensors = _flat(args[: self.tensors])
        if binding.needs_dispatcher(tensors):
            if _exporting_to_onnx():
                return self.export(*args)
            return (self._traceable if torch.jit.is_tracing() else self.op)(*args[:-1], *args[-1])
        # Two trips through the dispatcher into Python would triple the cost of a small call.
        if any(binding.watchers()):
            return binding.watched(
                f"interpol::{self.name}", self._direct, tensors, self._under_autocast(args)
            )
        return self._direct(tensors, args)

    def _direct(self, tensors: list[Maybe], args: Sequence[Any]) -> Any:
        if records(tensors):
            return self._record(self._function.apply, self._kernel, args)
        return self._kernel(*args)

    def _record(
        self, apply: Callable[..., Any], run: Callable[..., Any], args: Sequence[Any]
    ) -> Any:
        """run(*args), as autograd records it."""
        if (out := self.decomposed(*args)) is not None:
            return out
        operands = args[: self.tensors]
        return apply(*_flat(operands), (run, _counts(operands), args[self.tensors :]))

    def _implement(self, key: str, kernel: Callable[..., Any], with_keyset: bool = False) -> None:
        library.impl(self.name, binding.opaque(kernel), key, with_keyset=with_keyset)

    def _pack(self, args: Sequence[Any]) -> tuple[Any, ...]:
        split = self.tensors + self.extras
        return *args[:split], self.record(*args[split:])

    def _kernel(self, *args: Any) -> Any:
        self.check(*args)
        return self.compute(*args)

    def _under_autocast(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Arithmetic is float32 anyway, so autocast only widens a half-precision result."""
        *rest, o = args
        if is_half(o.dtype) and getattr(o, "autocasts", True):
            device = _first(args).device.type
            if device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
                o = o._replace(dtype=torch.float32)
        return *rest, o

    def _autocast(self, device: str, *flat: Any) -> Any:
        *args, options = self._under_autocast(self._pack(flat))
        with torch.autocast(device, enabled=False):
            return self.op(*args, *options)

    def _batched(self, info: Any, dims: Dims, *flat: Any) -> tuple[Any, Any]:
        out = self.vmap(info.batch_size, dims[: self.tensors], *self._pack(flat))
        return out, (0,) * len(out) if isinstance(out, tuple) else 0

    def _batched_gradients(self, *flat: Any) -> Tensor:
        """The vmap rule, for the older kind of batch that ``is_grads_batched`` makes."""
        operands = flat[: self.tensors]
        tensors, level, size = without_older_batch(_flat(operands))
        dims = [None if a is b else 0 for a, b in zip(tensors, _flat(operands), strict=True)]
        counts, rest = _counts(operands), self._pack(flat)[self.tensors :]
        out = self.vmap(size, _nested(dims, counts), *_nested(tensors, counts), *rest)
        return with_older_batch(out, level)

    def _autograd(self, keys: Any, *flat: Any) -> Any:
        args = self._pack(flat)
        if _exporting_to_onnx():  # The call is in a program that was captured earlier.
            return self.export(*args)
        if not binding.needs_dispatcher(tensors := _flat(args[: self.tensors])):
            return self._direct(tensors, args)
        below = binding.below_autograd(self.op, keys)
        apply = functools.partial(binding.apply, self._function)
        return self._record(apply, lambda *a: below(*a[:-1], *a[-1]), args)

    def _make_function(self) -> Any:
        def forward(ctx: Any, *args: Any) -> Any:
            *tensors, (run, ctx.counts, ctx.rest) = args
            ctx.backend = _backends.chosen.get()
            ctx.save_for_forward(*tensors)
            # What is not saved may be freed, or changed in place, before the backward pass.
            linear = sum(
                1 if n is None else n for n in ctx.counts[: self.linear_count(ctx.rest[-1])]
            )
            unsaved = [] if any(ctx.needs_input_grad[linear:]) else tensors[:linear]
            ctx.outlines = [t if t is None else Outline(t.shape, t.dtype) for t in unsaved]
            ctx.save_for_backward(*tensors[len(unsaved) :])
            ctx.set_materialize_grads(False)
            compute = self.fake if _skips_values.get() else run
            return compute(*_nested(tensors, ctx.counts), *ctx.rest)

        def backward(ctx: Any, *cotangents: Maybe) -> tuple[Maybe, ...]:
            if all(c is None for c in cotangents):
                return (None,) * len(ctx.needs_input_grad)
            operands = _nested([*ctx.outlines, *ctx.saved_tensors], ctx.counts)
            with _backends.choosing(ctx.backend):
                grads = self.vjp(
                    _nested(ctx.needs_input_grad, ctx.counts), cotangents, *operands, *ctx.rest
                )
            return *_flat(grads), None

        def jvp(ctx: Any, *tangents: Maybe) -> Any:
            return binding.tangent_rule(
                lambda saved: self.jvp(
                    _nested(tangents, ctx.counts), *_nested(saved, ctx.counts), *ctx.rest
                ),
                ctx.saved_tensors,
            )

        methods = {f.__name__: staticmethod(f) for f in (forward, backward, jvp)}
        return type(self.name.title().replace("_", ""), (binding.function,), methods)


def total(terms: Sequence[Maybe]) -> Maybe:
    """The sum of the terms that are there."""
    given = [term for term in terms if term is not None]
    return functools.reduce(torch.add, given) if given else None


def batch_first(tensor: Maybe, dim: int | None) -> Any:
    """Brings vmap's axis to the front, or puts an axis of size 1 there."""
    if tensor is None:
        return None
    return tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0)
