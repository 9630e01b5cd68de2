"""Choosing a back end, and seeing which one runs."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from interpol import _backends

__all__ = ["Info", "info", "jitfields", "use"]

#: Has no effect. Programs written for torch-interpol set it.
jitfields = False


# The type of device that each back end serves; None for any.
DEVICES = {name: device for name, (device, _) in _backends.BACKENDS.items()}


def loaded(name: str) -> Any:
    """The back end of that name, on a device that it serves."""
    return _backends.load(name, torch.device(_backends.BACKENDS[name][0] or "cpu"))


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
        loaded(name)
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
    found, unavailable = {}, {}
    for name in _backends.BACKENDS:
        try:
            found[name] = loaded(name)
        except _backends.UnavailableError as error:
            unavailable[name] = str(error)
    chosen, active = _backends.chosen.get(), {}
    for device in ["cpu", "cuda"] if torch.cuda.device_count() else ["cpu"]:
        name = _backends.DEFAULTS.get(device, "") if chosen == "auto" else chosen
        if name not in found or (chosen == "auto" and _backends.has_fallen_back(device)):
            name = "torchscript"
        if _backends.BACKENDS[name][0] in (None, device):
            active[device] = found[name].name
    return Info(active, {name: backend.detail for name, backend in found.items()}, unavailable)
