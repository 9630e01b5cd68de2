"""Chooses the back end that runs a primitive."""

import contextlib
import contextvars
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from interpol._backends import cuda, native, twin
from interpol._backends.compiled import KernelError, Launch, UnavailableError
from interpol._backends.structs import TooManyAxesError

_CPU = torch.device("cpu")

# Each name, the type of device that it serves, and how to load it.
BACKENDS: dict[str, tuple[str | None, Callable[[torch.device], Any]]] = {
    "torchscript": (None, lambda device: twin.BACKEND),
    "native": ("cpu", lambda device: native.load()),
    "native-avx2": ("cpu", lambda device: native.load("avx2")),
    "native-baseline": ("cpu", lambda device: native.load("baseline")),
    "cuda": ("cuda", cuda.load),
}
DEFAULTS = {"cpu": "native", "cuda": "cuda"}

chosen = contextvars.ContextVar("interpol.backend", default="auto")
_resolved: dict[tuple[str, torch.device], Any] = {}
_reported: set[str] = set()


@contextlib.contextmanager
def choosing(name: str) -> Iterator[None]:
    token = chosen.set(name)
    try:
        yield
    finally:
        chosen.reset(token)


def load(name: str, device: torch.device) -> Any:
    """The back end of that name. Raises UnavailableError if it cannot serve the device."""
    if name == "auto":
        name = DEFAULTS.get(device.type, "torchscript")
    serves, loader = BACKENDS[name]
    if serves not in (None, device.type):
        raise UnavailableError(f"the {name} back end takes {serves} tensors, got {device} tensors")
    return loader(device)


def _fall_back(device: torch.device, cause: UnavailableError) -> Any:
    """Warns once for each cause. A kernel that cannot run takes no other with it."""
    alone = isinstance(cause, KernelError)
    if not alone:
        _resolved["auto", device] = twin.BACKEND
    if not alone or str(cause) not in _reported:
        _reported.add(str(cause))
        what = f"one kind of call on {device}" if alone else f"{device} tensors"
        message = f"interpol runs {what} on its slow TorchScript back end: {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return twin.BACKEND


def has_fallen_back(kind: str) -> bool:
    """Whether "auto" has come to mean TorchScript on some device of that type."""
    return any(
        name == "auto" and device.type == kind and backend is twin.BACKEND
        for (name, device), backend in list(_resolved.items())
    )


def _serve(first: Tensor, call: Callable[[Any], Any]) -> Any:
    """call(back end), with the one in force for the first operand's device."""
    name, device = key = chosen.get(), _CPU if first.is_cpu else first.device
    try:
        return call(_resolved.get(key) or _resolved.setdefault(key, load(name, device)))
    except TooManyAxesError:
        backend = twin.BACKEND
    except UnavailableError as error:
        if name != "auto":
            raise
        backend = _fall_back(device, error)
    return call(backend)


def run(primitive: str, first: Tensor, *args: Any) -> Any:
    """Runs a primitive, on the device of `first`."""
    return _serve(first, lambda backend: getattr(backend, primitive)(*args))


def plan(primitive: str, first: Tensor, *args: Any) -> Launch | None:
    """The launch that `run` would make, if the back end plans such calls ahead."""
    return _serve(
        first, lambda backend: getattr(backend, f"plan_{primitive}", lambda *_: None)(*args)
    )
