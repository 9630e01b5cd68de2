"""Combinations of options to run a test over."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from interpol._core import codes
from interpol._core.arguments import per_axis
from interpol.backend import DEVICES, info, loaded

_BOUNDS = tuple(row.split()[0] for row in codes.BOUNDS[: codes.CUT])


@dataclass(frozen=True)
class Case:
    """One combination. Run it under ``interpol.backend.use(case.backend)``."""

    ndim: int
    interpolation: int
    bound: str
    dtype: torch.dtype
    backend: str
    device: str

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        options = f"{self.ndim}d-order{self.interpolation}-{self.bound}-{dtype}"
        return f"{options}-{self.backend}-{self.device}"


def _serves(name: str, device: str) -> bool:
    return DEVICES[name] in (None, device)


def backends_for(device: str) -> list[str]:
    """The back ends that run here on a type of device, each under one name."""
    usable = (name for name in info().available if _serves(name, device))
    return list({loaded(name).name: name for name in usable}.values())


def _targets(backends: Iterable[str] | None) -> list[tuple[str, str]]:
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    if backends is None:
        return [(name, device) for device in devices for name in backends_for(device)]
    backends, available = list(backends), info().available
    if unknown := [name for name in backends if name not in DEVICES]:
        raise ValueError(f"cases: unknown back ends {unknown}; choose from {[*DEVICES]}")
    return [(n, d) for d in devices for n in backends if n in available and _serves(n, d)]


def _covering(rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Few rows, chosen greedily, in which every two values still meet."""
    unmet = {row: set(itertools.combinations(enumerate(row), 2)) for row in rows}
    chosen = set()
    while unmet:
        best = max(unmet, key=lambda row: len(unmet[row]))
        met = unmet[best]
        chosen.add(best)
        unmet = {row: left for row, pairs in unmet.items() if (left := pairs - met)}
    return [row for row in rows if row in chosen]


def cases(
    *,
    ndims: Iterable[int] = (1, 2, 3),
    orders: Iterable[int | str] = range(8),
    bounds: Iterable[int | str] = _BOUNDS,
    dtypes: Iterable[torch.dtype] = (torch.float32, torch.float64),
    backends: Iterable[str] | None = None,
    exhaustive: bool = False,
) -> list[Case]:
    """Parameters for ``@pytest.mark.parametrize("case", cases(), ids=str)``.

    Args:
        backends: their names; all by default. Those that cannot run here are left out, and
            ``"torchscript"`` comes once for each type of device.
        exhaustive: whether to give every combination. If not, each value of an option meets each
            value of every other at least once, in about 60 cases where there would be 1000.

    >>> str(cases(backends=["torchscript"])[0])
    '1d-order0-zero-float32-torchscript-cpu'
    """
    for argument, value in [("orders", orders), ("bounds", bounds), ("backends", backends)]:
        if isinstance(value, (str, int)):
            raise TypeError(f"cases: {argument} must be a list, such as [{value!r}]")
    options: list[Iterable[Any]] = [
        ndims,
        [per_axis("interpolation", order, 1)[0] for order in orders],
        [_BOUNDS[per_axis("bound", bound, 1)[0]] for bound in bounds],
        dtypes,
        _targets(backends),
    ]
    rows = list(itertools.product(*options))
    return [Case(*row[:-1], *row[-1]) for row in (rows if exhaustive else _covering(rows))]
