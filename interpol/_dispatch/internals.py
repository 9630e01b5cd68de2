"""Every private torch name that interpol uses, and a stand-in for a torch that lacks them.

With the private names, the primitives work under every transform. Without them they are bound
as a plain ``autograd.Function``, which raises under ``torch.func`` but is never silently wrong.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.autograd.forward_ad as fw
from torch import Tensor


class PublicBinding:
    """Uses documented names only."""

    function: Any = torch.autograd.Function

    def opaque(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """Keeps dynamo from tracing into f. Importing dynamo takes a second, so it waits."""
        # A list, since dynamo may trace `call` itself, and mishandles a nonlocal there.
        hidden: list[Callable[..., Any]] = []

        def call(*args: Any) -> Any:
            if not torch.compiler.is_compiling() and "torch._dynamo" not in sys.modules:
                return f(*args)
            if not hidden:
                hidden.append(torch.compiler.disable(f))
            return hidden[0](*args)

        return call

    def apply(self, function: Any, *args: Any) -> Any:
        try:
            return function.apply(*args)
        except RuntimeError as error:
            if "functorch" not in str(error):
                raise
            raise RuntimeError(
                f"interpol cannot run under this transform on torch {torch.__version__}, "
                "which lacks internals that it needs; upgrade interpol, or use torch.autograd"
            ) from error

    def below_autograd(self, op: Any, keys: Any) -> Callable[..., Any]:
        """How the forward of `function` goes on from the Autograd kernel of `op`."""
        return lambda *args: op.redispatch(keys.remove(keys.highestPriorityTypeId()), *args)

    def tangent_rule(self, rule: Callable[..., Any], saved: Any) -> Any:
        return rule(saved)

    def needs_dispatcher(self, tensors: Sequence[Tensor | None]) -> bool:
        """Whether anything but reverse-mode autograd might want to see this call."""
        return True

    def watchers(self) -> tuple[bool, bool]:
        """Whether autocast and the profiler are on. A call past the dispatcher serves both."""
        return False, False

    def watched(self, name: str, run: Callable[..., Any], *args: Any) -> Any:
        """run(*args), as an event of the profiler, and with autocast off."""
        return run(*args)


class PrivateBinding(PublicBinding):
    def __init__(self) -> None:
        from torch._functorch.utils import enable_single_level_autograd_function
        from torch.autograd.function import _SingleLevelFunction

        c: Any = torch._C
        self.function = _SingleLevelFunction
        self._single_level = enable_single_level_autograd_function
        self._set_forward_mode = fw._set_fwd_grad_enabled
        self._forward_mode = c._is_fwd_grad_enabled
        self._guard, self._later_keys = c._AutoDispatchBelowAutograd, c._after_autograd_keyset
        self._keys, self._thread_keys = c._dispatch_keys, c._dispatch_tls_local_include_set
        self._autocast, self._profiling = c._is_any_autocast_enabled, c._autograd._profiler_enabled
        self._event, self._no_autocast = c._profiler._RecordFunctionFast, c._DisableAutocast

        def key_set(*names: str) -> int:
            keys = c.DispatchKeySet(c.DispatchKey.Undefined)
            for name in names:
                keys = keys.add(getattr(c.DispatchKey, name))
            return int(keys.raw_repr())

        ordinary = ["ADInplaceOrView", "BackendSelect"]
        self._other_thread_keys = ~key_set(*ordinary)
        ordinary += [key + d for key in ("", "Autograd", "Autocast") for d in ("CPU", "CUDA")]
        self._other_keys = ~key_set(*ordinary)
        self.needs_dispatcher(())

    def apply(self, function: Any, *args: Any) -> Any:
        with self._single_level():
            return function.apply(*args)

    def below_autograd(self, op: Any, keys: Any) -> Callable[..., Any]:
        reverse, forward = torch.is_grad_enabled(), self._forward_mode()

        # Outer transform levels must go on recording, or nested derivatives are silently wrong.
        def run(*args: Any) -> Any:
            with torch.set_grad_enabled(reverse), self._set_forward_mode(forward), self._guard():
                return op.redispatch(keys & self._later_keys, *args)

        return run

    def tangent_rule(self, rule: Callable[..., Any], saved: Any) -> Any:
        with self._set_forward_mode(True):
            return rule([t if t is None else fw.unpack_dual(t, level=0).primal for t in saved])

    def needs_dispatcher(self, tensors: Sequence[Tensor | None]) -> bool:
        for t in tensors:
            if t is not None and self._keys(t).raw_repr() & self._other_keys:
                return True
        return bool(
            self._thread_keys().raw_repr() & self._other_thread_keys
            or fw._current_level >= 0
            or torch.overrides.has_torch_function(tensors)
        )

    def watchers(self) -> tuple[bool, bool]:
        return self._autocast(), self._profiling()

    def watched(self, name: str, run: Callable[..., Any], *args: Any) -> Any:
        with self._event(name), self._no_autocast():
            return run(*args)


def observing(note: Callable[[str, Any, Any], None]) -> Any:
    """A context that calls note(name, args, kwargs) before each operator, scripted ones too."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Observer(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            note(op.name(), args, kwargs or {})
            return op(*args, **kwargs or {})

    return Observer()


binding = PublicBinding()
with contextlib.suppress(ImportError, AttributeError, TypeError):
    binding = PrivateBinding()


def without_older_batch(tensors: Sequence[Any]) -> tuple[list[Any], int, int]:
    """Turns one level of torch's older vmap into a first axis; with that level and its size."""
    for level in range(64):
        # A tensor that lacks the level gets an axis of the size that we give: 0.
        opened = [t if t is None else torch._remove_batch_dim(t, level, 0, 0) for t in tensors]
        if sizes := [len(t) for t in opened if t is not None and len(t)]:
            pairs = zip(opened, tensors, strict=True)
            return (
                [new if new is not None and len(new) else old for new, old in pairs],
                level,
                sizes[0],
            )
    raise RuntimeError("interpol cannot take an empty batch of gradients")


def with_older_batch(tensor: Tensor, level: int) -> Tensor:
    return torch._add_batch_dim(tensor, 0, level)


@contextlib.contextmanager
def recording_again() -> Iterator[None]:
    """Turns autograd back on inside a kernel, where the dispatcher has turned it off."""
    c: Any = torch._C
    excluded = c._dispatch_tls_local_exclude_set()
    for name in "AutogradFunctionality", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView":
        excluded = excluded.remove(getattr(c.DispatchKey, name))
    with (
        c._ForceDispatchKeyGuard(c._dispatch_tls_local_include_set(), excluded),
        torch.enable_grad(),
    ):
        yield


def suggested_format(tensor: Tensor) -> torch.memory_format:
    """The layout that torch gives a result that follows this operand."""
    return torch._prims_common.suggest_memory_format(tensor)


def unregister(library: torch.library.Library) -> None:
    library._destroy()


# Whether torch.fx may be tracing, so that any argument could be a Proxy.
may_be_symbolic = getattr(torch.fx._symbolic_trace, "is_fx_symbolic_tracing", lambda: True)
