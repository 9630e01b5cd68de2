"""Compiles and starts kernels with CuPy. No other module calls it."""

import ctypes
import functools
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._backends.compiled import KernelError, UnavailableError
from interpol._backends.cuda.launcher import THREADS, Launcher
from interpol._backends.cuda.sources import OPTIONS, Kernel

_OUT_OF_MEMORY = 2  # The status, in CUDA's driver and in its runtime.
_MEND_CACHE = "set CUPY_CACHE_DIR to a folder that you can write to"


def import_cupy() -> Any:
    extra = f"cuda{(torch.version.cuda or '13').split('.')[0]}"
    mend = f"install it with `pip install 'interpol-engine[{extra}]'`"
    try:
        import cupy
    except Exception as error:  # A CuPy built for another CUDA fails in many ways.
        if isinstance(error, OSError) and error.filename:  # Importing makes the cache's folder.
            raise UnavailableError(f"CuPy has no cache ({error}); {_MEND_CACHE}") from error
        raise UnavailableError(f"CuPy does not import ({error}); {mend}") from error
    # Earlier ones compile a template anew in each process.
    if tuple(map(int, cupy.__version__.split(".")[:2])) < (14, 2):
        raise UnavailableError(f"CuPy 14.2 or later is needed, found {cupy.__version__}; {mend}")
    return cupy


def _current_stream(index: int) -> int:
    """Fetched for each launch: under graph capture it is a new one."""
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # It makes no Stream object.
    return int(raw(index) if raw else torch.cuda.current_stream(index).cuda_stream)


@functools.cache
def _record(size: int) -> np.dtype[np.void]:
    """CuPy passes a NumPy array of one element by value."""
    return np.dtype([("bytes", np.uint8, (size,))])


class CupyLauncher(Launcher):
    def __init__(self, device: torch.device) -> None:
        self._cupy = import_cupy()
        self._functions: dict[Kernel, Any] = {}
        self._faults: dict[Kernel, str] = {}
        self._stream = functools.lru_cache(maxsize=64)(self._wrapped)
        self.device, self._index = device, device.index
        self.detail = f"CuPy {self._cupy.__version__}"

    def capturing(self) -> bool:
        with torch.cuda.device(self.device):
            return torch.cuda.is_current_stream_capturing()

    def _wrapped(self, handle: int) -> Any:
        foreign = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        return self._cupy.cuda.Stream.from_external(foreign)

    def _compile(self, kernel: Kernel) -> Any:
        if kernel in self._faults:
            raise KernelError(self._faults[kernel])
        name = kernel.expression
        module = self._cupy.RawModule(code=kernel.source, options=OPTIONS, name_expressions=[name])
        return self._functions.setdefault(kernel, module.get_function(name))

    def enqueue(
        self, kernel: Kernel, blocks: int, params: ctypes.Structure, tensors: dict[str, Tensor]
    ) -> None:
        if torch.cuda.current_device() != self._index:
            # CuPy follows. Its own guard would leave a context on the device that it returns to.
            with torch.cuda.device(self.device):
                return self.enqueue(kernel, blocks, params, tensors)
        argument, step = np.frombuffer(params, _record(ctypes.sizeof(params))), "compile"  # type: ignore[call-overload]
        try:
            function = self._functions.get(kernel) or self._compile(kernel)
            step, stream = "launch", self._stream(_current_stream(self._index))
            function((blocks,), (THREADS,), (argument,), stream=stream)
        except KernelError:
            raise
        except Exception as error:  # CuPy's errors have no common base.
            message = f"could not {step} {kernel.expression}: {error}"
            if isinstance(error, MemoryError) or getattr(error, "status", 0) == _OUT_OF_MEMORY:
                raise torch.OutOfMemoryError(message) from error
            message += f"; {_MEND_CACHE}" if isinstance(error, OSError) else ""
            if step == "compile":
                self._faults[kernel] = message
            raise KernelError(message) from error
