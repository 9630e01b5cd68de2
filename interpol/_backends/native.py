"""The native CPU back end: loads a build of cpu/ with ctypes."""

import contextlib
import ctypes
import functools
import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import interpol
from interpol._backends import cases, derived, tables
from interpol._backends.compiled import Compiled, Launch, UnavailableError
from interpol._backends.points import Call
from interpol._backends.structs import MAX_DIMS, Filter, Overlap, Plan, Tables, fields, layout_of
from interpol._core import codes
from interpol._core.boxes import TOO_MANY_TAPS
from interpol._core.tables import TableOperands, TableOptions


class TableBuffers(ctypes.Structure):
    _fields_ = fields(ctypes.c_void_p, "source values gradient index level start step") + fields(
        ctypes.c_void_p * MAX_DIMS, "taps weights"
    )


# How many arguments each kernel takes.
_POINTERS = {"gather": 6, "scatter": 6, "vote": 6, "contract": 8, "prefilter": 4, "prepare": 2}
_POINTERS |= {"tables": 2, "suppress": 4}
_STRUCTS = Plan, Filter, Overlap, Tables, TableBuffers
_NO_MEMORY, _BAD_OPERAND = 1, 2  # Status in cpu/runtime/runtime.h
_MEND = "reinstall interpol-engine where a C++17 compiler (GCC or Clang) is on the PATH"
# On any other, a library checks itself when it loads.
_TESTED_PLATFORM = "linux-x86_64"


def _differing_fields(library: ctypes.CDLL) -> list[str]:
    """The fields that lie elsewhere in the library's structs than in ours."""
    if not hasattr(library, "interpol_layouts"):
        return ["interface"]
    library.interpol_layouts.restype = ctypes.c_char_p
    lines = map(str.split, library.interpol_layouts().decode().splitlines())
    theirs = {(name, (int(offset), int(size))) for name, offset, size in lines}
    ours = {field for struct in _STRUCTS for field in layout_of(struct).items()}
    return sorted(name for name, _ in ours ^ theirs)


def _open(isa: str) -> ctypes.CDLL:
    chosen = os.environ.get("INTERPOL_LIBRARY_DIR")
    # An editable install keeps the library in a second folder of the package.
    folders = [Path(chosen)] if chosen else [Path(root, "_lib") for root in interpol.__path__]
    for path in (folder / f"libinterpol_{isa}.so" for folder in folders):
        if not path.exists():
            continue
        try:
            library = ctypes.CDLL(str(path))
        except OSError as error:
            raise UnavailableError(f"{path} does not load ({error}); {_MEND}") from error
        if differing := _differing_fields(library):
            raise UnavailableError(
                f"{path} was built from other sources, with another {differing[0]}; {_MEND}"
            )
        return library
    raise UnavailableError(f"the {isa} library was not built; {_MEND}")


@functools.cache
def _torch_library() -> ctypes.CDLL | None:
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll"):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))
    return None


def _torch_threads() -> list[ctypes.c_void_p]:
    """The thread pool in torch's stable C interface, if it is there."""
    found = [
        getattr(_torch_library(), name, None)
        for name in ("torch_parallel_for", "torch_get_num_threads")
    ]
    return [ctypes.cast(function, ctypes.c_void_p) for function in found if function and all(found)]


def _end_threads() -> None:
    """GNU OpenMP hangs in a forked child if it had threads in the parent. It starts them anew."""
    if pause := getattr(_torch_library(), "omp_pause_resource_all", None):
        pause(1)  # omp_pause_soft


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_threads)


def _check_status(status: int) -> int:
    if status == _NO_MEMORY:
        raise MemoryError("interpol: no memory is left for the kernel's working buffers")
    return status


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


class Native(Compiled):
    def __init__(self, isa: str) -> None:
        if isa == "avx2" and not _open("baseline").interpol_has_avx2():
            raise UnavailableError("this processor lacks AVX2, FMA or F16C")
        library, threads = _open(isa), _torch_threads()
        if threads:
            library.interpol_use_threads(*threads)
        self.name = f"native-{isa}"
        self.detail = "torch's threads" if threads else "one thread: torch's pool was not found"
        self._kernels = {name: getattr(library, f"interpol_{name}") for name in _POINTERS}
        for name, kernel in self._kernels.items():
            kernel.argtypes = [ctypes.c_void_p] * _POINTERS[name]
            kernel.restype = _check_status

    def run(self, kernel: str, call: Call, *buffers: Tensor | None) -> None:
        self._kernels[kernel](call.address, *[t if t is None else t.data_ptr() for t in buffers])

    # The loops take one shape of image, so a pyramid goes level by level.
    def plan_gather(self, *args: Any) -> Launch:
        if args[-1].pyramid:
            return functools.partial(derived.gather_by_levels, self, o=args[-1])
        return super().plan_gather(*args)

    def scatter(self, *args: Any) -> Tensor:
        return (
            derived.scatter_by_levels(self, *args) if args[-1].pyramid else super().scatter(*args)
        )

    def contract(self, *args: Any) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        if args[-1].pyramid:
            return derived.contract_by_levels(self, *args)
        return super().contract(*args)

    def prepare(self, target: Tensor) -> None:
        self._kernels["prepare"](target.data_ptr(), target.nbytes)

    def run_filter(self, plan: Filter, table: Tensor, source: Tensor, target: Tensor) -> None:
        pointers = table.data_ptr(), source.data_ptr(), target.data_ptr()
        self._kernels["prefilter"](ctypes.addressof(plan), *pointers)

    def run_tables(self, plan: Tables, x: TableOperands, out: Tensor, o: TableOptions) -> None:
        source = out if o.result == codes.SOURCE else x.sources[plan.level]
        values = out if x.values is None else x.values
        buffers = TableBuffers(
            *map(_address, (source, values, out, x.image_index, x.level, *x.boxes))
        )
        if x.taps:
            buffers.taps = tuple(map(_address, x.taps))
            buffers.weights = tuple(map(_address, x.weights))
        if (
            self._kernels["tables"](ctypes.addressof(plan), ctypes.addressof(buffers))
            == _BAD_OPERAND
        ):
            tables.check_values(x, o)
            raise ValueError(TOO_MANY_TAPS)

    def run_suppress(
        self, plan: Overlap, boxes: Tensor, classes: Tensor | None, keep: Tensor
    ) -> None:
        pointers = map(_address, (boxes, classes, keep))
        self._kernels["suppress"](ctypes.addressof(plan), *pointers)


def _check(backend: Native) -> None:
    """Compares each kernel with the twin, in about 0.1 s."""
    calls = [cases.points(method) for method in ("gather", "vote", "scatter", "contract")]
    calls += [cases.points("gather", codes.MATRIX), cases.prefilter(40, 9), cases.suppress()]
    calls += [cases.tables(r) for r in (codes.VALUES, codes.MAXIMA, codes.WEIGHTS, codes.SOURCE)]
    for case in *calls, cases.tables(codes.VALUES, boxes=True):
        try:
            cases.compare(backend, case, "cpu")
        except AssertionError as error:
            raise UnavailableError(f"{backend.name} failed its check of {case[0]}") from error


@functools.cache
def load(isa: str | None = None) -> Native:
    """One build of the library, or the fastest that this processor runs."""
    if isa is None:
        try:
            return load("avx2")
        except UnavailableError:
            return load("baseline")
    backend = Native(isa)
    if sysconfig.get_platform() != _TESTED_PLATFORM:
        # A new thread has none of the caller's modes, transforms and tracers.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_check, backend).result()
    return backend
