"""No kernel runs for a user until its entry point has matched the twin, on that device.

Each case is the smallest call that uses its kernels' atomics, shuffles or shared memory.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interpol._backends import twin
from interpol._backends.compiled import KernelError
from interpol._backends.cuda.launcher import Launcher
from interpol._backends.cuda.sources import Kernel
from interpol._core import codes
from interpol._core.options import FilterOptions, Options, OverlapOptions
from interpol._core.tables import TableOptions

Case = tuple[Any, ...]  # The name of a back end's method, and its arguments.


def _noise(*shape: int, scale: float = 1.0) -> Tensor:
    """From 0 to `scale`, without touching torch's random state."""
    count = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64, device="cpu")
    return ((count * count * 0.618034).frac() * scale).float().view(shape)


def _points(method: str, source: int = codes.GRID, count: int = 150) -> Case:
    """32 channels last: four threads share a point, and many points share a voxel."""
    o = Options(torch.float32, [1, 1], [codes.ZERO, codes.DCT2], [count], source=source)
    image, values = _noise(2, 3, 32).permute(2, 0, 1), _noise(count, 32).t()
    coords = _noise(count, 2, scale=3) - 0.5 if source == codes.GRID else _noise(2, 2, scale=0.02)
    operands = {
        "gather": (image, coords, None, None),
        "scatter": (values, coords, None, None, [32, 2, 3]),
        "vote": ((3 * image[:2]).int(), coords, None),
    }
    given = operands.get(method, (image, values, coords, None, None, [True, False]))
    return method, *given, o._replace(dtype=given[0].dtype)


def _filter(*shape: int, order: int = 3, dtype: torch.dtype = torch.float32) -> Case:
    return "prefilter", _noise(*shape).to(dtype), FilterOptions(dtype, [order], [codes.DFT], [-2])


def _tables(result: int, boxes: bool = False) -> Case:
    maps, values = _noise(2, 5, 4, 6), _noise(2, 5, 7, 9)
    taps = [] if boxes else [_noise(1, m, 2, scale=n).long() for m, n in ((7, 4), (9, 6))]
    weights = [_noise(*t.shape) for t in taps if result <= codes.WEIGHTS]
    per_axis: Any = ([1, 1], [codes.ZERO] * 2, [codes.AT_EDGES] * 2, [1.0] * 2)
    o = TableOptions(
        torch.float32,
        result,
        [7, 9],
        list(maps.shape) if result == codes.SOURCE else [],
        *(each if boxes else [] for each in per_axis),
        filter=codes.POINT if boxes else codes.GIVEN,
    )
    sources = [] if result == codes.SOURCE else [maps]
    given = values if result in (codes.SOURCE, codes.WEIGHTS) else None
    return "tables", sources, given, None, None, taps, weights, [_noise(2)] * 2 * boxes, o


def _suppress() -> Case:
    corners = _noise(150, 2, scale=40)
    boxes = torch.cat([corners, corners + 10], 1)
    return "suppress", boxes, _noise(150), None, OverlapOptions(torch.int64, 0.3)


CASES: dict[str, Callable[[], Case]] = {
    "gather": functools.partial(_points, "gather"),
    "vote": functools.partial(_points, "vote"),
    "scatter": functools.partial(_points, "scatter", count=90),
    "scatter in fixed point": functools.partial(_points, "scatter", count=1600),
    "contract": functools.partial(_points, "contract"),
    "contract with a scatter": functools.partial(_points, "gradients"),
    "contract_matrix": functools.partial(_points, "contract", codes.MATRIX),
    "contract_matrix with a scatter": functools.partial(_points, "gradients", codes.MATRIX),
    "filter_columns": functools.partial(_filter, 40, 9),
    "filter_rows": functools.partial(_filter, 50, 40, 3),
    "filter_segments": functools.partial(_filter, 300, 2),
    "upload": functools.partial(_filter, 60, 9, order=7, dtype=torch.float64),
    "tables_sum": functools.partial(_tables, codes.VALUES),
    "tables_resize": functools.partial(_tables, codes.VALUES, boxes=True),
    "tables_maximum": functools.partial(_tables, codes.MAXIMA),
    "tables_gradient": functools.partial(_tables, codes.WEIGHTS),
    # The deterministic mode, which chose the kernel, also holds for its case.
    "tables_adjoint": functools.partial(_tables, codes.SOURCE),
    "tables_adjoint in fixed point": functools.partial(_tables, codes.SOURCE),
    "suppress_pairs": _suppress,
}
# These only ever follow another kernel, whose case has run them too.
_FOLLOWERS = {"settle", "filter_ends", "suppress_round"}


def case_of(kernel: Kernel) -> str | None:
    entry = kernel.entry
    if entry in ("scatter", "tables_adjoint") and kernel.arguments[-1]:
        return f"{entry} in fixed point"
    if entry.startswith("contract") and kernel.arguments[-1]:
        return f"{entry} with a scatter"
    return None if entry in _FOLLOWERS else entry


def _moved(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    return [_moved(v, device) for v in value] if type(value) in (list, tuple) else value


class Proofs:
    def __init__(self, backend: Any, launcher: Launcher) -> None:
        self._backend, self._launcher = backend, launcher
        # For each case that has run, what went wrong, if anything.
        self.faults: dict[str | None, str | None] = {None: None}
        self._lock, self._running = threading.RLock(), set[str]()

    def admit(self, kernel: Kernel) -> None:
        """Raises KernelError unless the kernel's entry point is proven. This alone waits."""
        if (case := case_of(kernel)) not in self.faults:
            assert case is not None
            with self._lock:
                if case in self._running:
                    return
                if case not in self.faults:
                    self._prove(case)
        if fault := self.faults[case]:
            raise KernelError(fault)

    def _prove(self, case: str) -> None:
        if self._launcher.capturing():
            raise KernelError(f"{case} cannot be checked under capture; make the call once before")
        self._running.add(case)
        try:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                self._compare(case)
            self.faults[case] = None
        except KernelError as error:
            self.faults[case] = str(error)
        finally:
            self._running.remove(case)

    def _compare(self, case: str) -> None:
        (method, *arguments), device = CASES[case](), self._launcher.device
        expected = getattr(twin.UNSCRIPTED, method)(*arguments)
        try:
            got = _moved(getattr(self._backend, method)(*_moved(arguments, device)), "cpu")
            torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-3)
        except AssertionError as error:
            raise KernelError(f"{case} gave a wrong result on {device}, in its check") from error
