"""Choosing a back end, and seeing which one runs."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from interpol import _backends

__all__ = ["Info", "info", "jitfields", "use"]

#: Has no effect. Programs written for torch-interpol set it.
jitfields = False


def _device_for(name: str) -> torch.device:
    return torch.device(_backends.BACKENDS[name][0] or "cpu")


@contextlib.contextmanager
def use(name: str) -> Iterator[None]:
    """Runs the calls in the block, and later their backward passes, on one back end.

    The names are ``"auto"``, ``"torchscript"``, ``"native"``, ``"native-avx2"``,
    ``"native-baseline"`` and ``"cuda"``. One that cannot run raises ``RuntimeError``; only
    ``"auto"`` falls back. Like ``torch.no_grad``, the choice belongs to the calling thread.
    """
    names = ["auto", *_backends.BACKENDS]
    if name not in names:
        raise ValueError(f"backend.use: unknown back end {name!r}; choose from {names}")
    if name != "auto":
        _backends.load(name, _device_for(name))
    with _backends.choosing(name):
        yield


@dataclass(frozen=True)
class Info:
    """What `info` found. Print it for a report."""

    #: The back end that a call would run on now, for each type of device.
    active: dict[str, str]
    #: The back ends that can run, each with a remark.
    available: dict[str, str]
    #: The others, each with the reason.
    unavailable: dict[str, str]

    def __str__(self) -> str:
        lines = [f"{device} tensors run on {name}" for device, name in self.active.items()]
        lines += [f"  {name}: available ({remark})" for name, remark in self.available.items()]
        lines += [f"  {name}: unavailable ({why})" for name, why in self.unavailable.items()]
        return "\n".join(lines)


def info() -> Info:
    """Says which back ends run here, and why the others do not."""
    loaded, unavailable = {}, {}
    for name in _backends.BACKENDS:
        try:
            loaded[name] = _backends.load(name, _device_for(name))
        except _backends.UnavailableError as error:
            unavailable[name] = str(error)
    chosen, active = _backends.chosen.get(), {}
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        name = _backends.DEFAULTS.get(device, "") if chosen == "auto" else chosen
        if name not in loaded or (chosen == "auto" and _backends.has_fallen_back(device)):
            name = "torchscript"
        if _backends.BACKENDS[name][0] in (None, device):
            active[device] = loaded[name].name
    return Info(active, {name: backend.detail for name, backend in loaded.items()}, unavailable)
