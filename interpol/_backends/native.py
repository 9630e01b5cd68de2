"""The native CPU back end: loads a build of cuda/host with ctypes."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import interpol
from interpol._backends.compiled import Compiled, UnavailableError
from interpol._backends.filters import Filter
from interpol._backends.fused import Fused, Pass, plan_pass
from interpol._backends.options import Options
from interpol._backends.overlap import Overlap
from interpol._backends.plan import Call, Plan, plan_call
from interpol._backends.product import Buffers, Mode, Product, maxima
from interpol._backends.tables import Table

# How many arguments each kernel takes.
_POINTERS = {"gather": 6, "scatter": 6, "vote": 6, "contract": 8, "prefilter": 4, "prepare": 2}
_POINTERS |= {"table_apply": 6, "table_dot": 6, "fused": 3, "product": 3, "suppress": 4}
_STRUCTS = Plan, Filter, Table, Product, Overlap, Fused
_MEND = "reinstall interpol-engine where a C++17 compiler (GCC or Clang) is on the PATH"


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
        if library.interpol_struct_bytes() != sum(map(ctypes.sizeof, _STRUCTS)):
            raise UnavailableError(f"{path} was built from other sources; {_MEND}")
        return library
    raise UnavailableError(f"the {isa} library was not built; {_MEND}")


def _torch_threads() -> tuple[ctypes.c_void_p, ...] | None:
    """The thread pool in torch's stable C interface."""
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll"):
        try:
            library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))
            functions = library.torch_parallel_for, library.torch_get_num_threads
        except (OSError, AttributeError):
            continue
        return tuple(ctypes.cast(function, ctypes.c_void_p) for function in functions)
    return None


def _check_status(status: int) -> None:
    if status:
        raise MemoryError("interpol: no memory is left for the kernel's working buffers")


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

    def gather_into(
        self, out: Tensor, image: Tensor, coords: Tensor, weight: Tensor | None, o: Options
    ) -> None:
        """A gather with no sum or matrix, into a dense tensor whose axes lie in any order."""
        call = plan_call(o, image, coords, weight, None, out)
        if call.plan is not None:
            self.run("gather", call, image, coords, weight, None, out)

    def prepare(self, target: Tensor) -> None:
        self._kernels["prepare"](target.data_ptr(), target.nbytes)

    def fuse(self, *operands: Any) -> Pass | None:
        return plan_pass(self._kernels["fused"], *operands)

    def product_greatest(self, *operands: Any) -> Tensor:
        return maxima(self.run_product, Mode.GREATEST, *operands)

    def run_filter(self, plan: Filter, table: Tensor, source: Tensor, target: Tensor) -> None:
        pointers = table.data_ptr(), source.data_ptr(), target.data_ptr()
        self._kernels["prefilter"](ctypes.addressof(plan), *pointers)

    def run_table(self, kernel: str, plan: Table, *buffers: Tensor | None) -> None:
        pointers = [t if t is None else t.data_ptr() for t in buffers]
        self._kernels[kernel](ctypes.addressof(plan), *pointers)

    def run_product(self, mode: Mode, plan: Product, b: Buffers) -> None:
        pointers = (ctypes.c_void_p * len(b))(*[t if t is None else t.data_ptr() for t in b])
        self._kernels["product"](ctypes.addressof(plan), pointers, int(mode))

    def run_suppress(
        self, plan: Overlap, boxes: Tensor, classes: Tensor | None, keep: Tensor
    ) -> None:
        pointers = [t if t is None else t.data_ptr() for t in (boxes, classes, keep)]
        self._kernels["suppress"](ctypes.addressof(plan), *pointers)


@functools.cache
def load(isa: str | None = None) -> Native:
    """One build of the library, or the fastest that this processor runs."""
    if isa is not None:
        return Native(isa)
    try:
        return load("avx2")
    except UnavailableError:
        return load("baseline")
