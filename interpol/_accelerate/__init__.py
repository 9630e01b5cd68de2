"""Puts the engine behind the kernels of torch, torchvision and SciPy, on the CPU."""

import collections
import contextlib
import functools
import importlib
import threading
import warnings
from collections.abc import Callable
from typing import Any, Self

import torch

from interpol import backend
from interpol._accelerate import for_scipy, for_torch, for_torchvision
from interpol._accelerate.common import DeclinedError, Kernel
from interpol._dispatch.internals import binding, unregister

TAKEN = "taken"
_lock, _undo = threading.Lock(), contextlib.ExitStack()
_handles: list["Acceleration"] = []
_installed = False


def _serve(name: str, ours: Kernel, original: Callable[[], Any], args: Any) -> Any:
    if not _handles:
        return original()
    outcome = TAKEN
    try:
        out = ours(*args)
    except DeclinedError as reason:
        outcome = str(reason)
    except Exception as error:
        # The original decides whether this is an error, and in what words.
        outcome = f"interpol raised {type(error).__name__}"
    for handle in _handles:
        handle.calls[name, outcome] += 1
    return out if outcome == TAKEN else original()


def _replace_operators(namespace: str, kernels: dict[str, Kernel]) -> None:
    library = torch.library.Library(namespace, "IMPL")
    _undo.callback(unregister, library)
    for name, ours in kernels.items():
        if not hasattr(getattr(torch.ops, namespace), name):  # It came with a later version.
            continue
        original = torch.library.get_kernel(f"{namespace}::{name}", "CPU")

        def kernel(keys: Any, *args: Any, bound: Any = (name, ours, original)) -> Any:
            name, ours, original = bound
            return _serve(name, ours, lambda: original.call_boxed(keys, *args), args)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library.impl(name, binding.opaque(kernel), "CPU", with_keyset=True)


def _replace_functions(module: Any, kernels: dict[str, Kernel]) -> None:
    def call(name: str, ours: Kernel, original: Kernel, *args: Any) -> Any:
        return _serve(name, ours, lambda: original(*args), args)

    for name, ours in kernels.items():
        _undo.callback(setattr, module, name, original := getattr(module, name))
        setattr(module, name, functools.partial(call, name, ours, original))


def _install() -> None:
    global _installed
    if _installed:
        return
    if not backend.info().active["cpu"].startswith("native"):
        warnings.warn("accelerate: nothing is replaced, for want of the CPU library", stacklevel=4)
        return
    _installed = True
    _replace_operators("aten", for_torch.KERNELS)
    # A torchvision that was built for another torch raises a RuntimeError.
    with contextlib.suppress(ImportError, RuntimeError):
        importlib.import_module("torchvision")
        _replace_operators("torchvision", for_torchvision.KERNELS)
    with contextlib.suppress(ImportError):
        # SciPy's functions look their C kernels up in this module, at each call.
        _replace_functions(importlib.import_module("scipy.ndimage._nd_image"), for_scipy.KERNELS)


def _uninstall() -> None:
    global _installed
    # Torch would free a kernel that another thread has entered. Ours then stay, and pass calls on.
    if threading.active_count() == 1:
        _undo.close()
        _installed = False


class Acceleration:
    """What `accelerate` returns. As a context manager, it undoes itself at the end."""

    def __init__(self) -> None:
        #: How often each (kernel, outcome) came about. An outcome is "taken", or a reason.
        self.calls: collections.Counter[tuple[str, str]] = collections.Counter()
        with _lock:
            _install()
            _handles.append(self)

    def undo(self) -> None:
        """Gives every call back to the original kernels, once every handle is undone."""
        with _lock:
            if self in _handles:
                _handles.remove(self)
            if not _handles:
                _uninstall()

    def report(self) -> str:
        """A line for each kernel and outcome."""
        rows = sorted(self.calls.items())
        lines = [f"{count:8}  {name}: {outcome}" for (name, outcome), count in rows]
        return "\n".join(lines) or "No call reached a kernel that interpol stands in for."

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def accelerate() -> Acceleration:
    """Makes unedited code run on the engine, in every thread, from now until ``undo()``.

    It replaces the CPU kernels behind torch's ``grid_sample`` and ``interpolate``, torchvision's
    RoI operators, deformable convolution and NMS, and SciPy's ``ndimage`` resamplers. A call that
    the engine does not support, or runs more slowly, goes to the original.

    Returns:
        A handle. ``undo()`` goes back to the original kernels, as does the end of a ``with`` block.
        ``report()`` says which calls were taken, and why the others were left; ``calls`` counts
        the same by ``(kernel, outcome)``.

    >>> with accelerate() as handle:
    ...     _ = torch.nn.functional.interpolate(torch.rand(1, 1, 2, 2), size=3, mode="bilinear")
    >>> dict(handle.calls)
    {('upsample_bilinear2d', 'too small to gain'): 1}
    """
    return Acceleration()
