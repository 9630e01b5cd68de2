"""No kernel runs for a user until its entry point has matched the twin, on that device.

Each case is the smallest call that uses its kernels' atomics, shuffles or shared memory.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from interpol._backends import cases
from interpol._backends.compiled import KernelError
from interpol._backends.cuda.launcher import Launcher
from interpol._backends.cuda.sources import Kernel
from interpol._core import codes

CASES: dict[str, Callable[[], cases.Case]] = {
    "gather": functools.partial(cases.points, "gather"),
    "vote": functools.partial(cases.points, "vote"),
    "scatter": functools.partial(cases.points, "scatter", count=90),
    "scatter in fixed point": functools.partial(cases.points, "scatter", count=1600),
    "contract": functools.partial(cases.points, "contract"),
    "contract with a scatter": functools.partial(cases.points, "gradients"),
    "contract_matrix": functools.partial(cases.points, "contract", codes.MATRIX),
    "contract_matrix with a scatter": functools.partial(cases.points, "gradients", codes.MATRIX),
    "filter_columns": functools.partial(cases.prefilter, 40, 9),
    "filter_rows": functools.partial(cases.prefilter, 50, 40, 3),
    "filter_segments": functools.partial(cases.prefilter, 300, 2),
    "upload": functools.partial(cases.prefilter, 60, 9, order=7, dtype=torch.float64),
    "tables_sum": functools.partial(cases.tables, codes.VALUES),
    "tables_resize": functools.partial(cases.tables, codes.VALUES, boxes=True),
    "tables_maximum": functools.partial(cases.tables, codes.MAXIMA),
    "tables_gradient": functools.partial(cases.tables, codes.WEIGHTS),
    # The deterministic mode, which chose the kernel, also holds for its case.
    "tables_adjoint": functools.partial(cases.tables, codes.SOURCE),
    "tables_adjoint in fixed point": functools.partial(cases.tables, codes.SOURCE),
    "suppress_pairs": cases.suppress,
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
        device = self._launcher.device
        try:
            cases.compare(self._backend, CASES[case](), device)
        except AssertionError as error:
            raise KernelError(f"{case} gave a wrong result on {device}, in its check") from error
