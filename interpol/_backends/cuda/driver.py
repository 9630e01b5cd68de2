"""Compiles and starts kernels with CuPy. No other module calls it."""

import ctypes
import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._backends.compiled import UnavailableError
from interpol._backends.cuda.launcher import THREADS, Launcher
from interpol._backends.cuda.sources import OPTIONS, Kernel


def import_cupy() -> Any:
    extra = f"cuda{(torch.version.cuda or '13').split('.')[0]}"
    mend = f"install it with `pip install 'interpol-engine[{extra}]'`"
    try:
        import cupy
    except Exception as error:  # A CuPy built for another CUDA fails in many ways.
        raise UnavailableError(f"CuPy does not import ({error}); {mend}") from error
    if not hasattr(cupy.cuda.Stream, "from_external"):
        raise UnavailableError(f"CuPy 14 or later is needed, found {cupy.__version__}; {mend}")
    return cupy


@functools.cache
def _record(size: int) -> np.dtype[np.void]:
    """CuPy passes a NumPy array of one element by value."""
    return np.dtype([("bytes", np.uint8, (size,))])


class CupyLauncher(Launcher):
    def __init__(self, device: torch.device) -> None:
        self._cupy = import_cupy()
        self._functions: dict[Kernel, Any] = {}
        self.device = device
        self.detail = f"CuPy {self._cupy.__version__} on {torch.cuda.get_device_name(device)}"

    def capturing(self) -> bool:
        with torch.cuda.device(self.device):
            return torch.cuda.is_current_stream_capturing()

    def _compile(self, kernel: Kernel) -> Any:
        name = kernel.expression
        module = self._cupy.RawModule(code=kernel.source, options=OPTIONS, name_expressions=[name])
        return self._functions.setdefault(kernel, module.get_function(name))

    def enqueue(
        self, kernel: Kernel, blocks: int, params: ctypes.Structure, tensors: dict[str, Tensor]
    ) -> None:
        step = "compile"
        argument = np.frombuffer(memoryview(params), _record(ctypes.sizeof(params)))
        # Fetched each time: under graph capture the current stream is a new one.
        stream = torch.cuda.current_stream(self.device)
        try:
            # CuPy follows. Its own guard would leave a context on the device that it returns to.
            with torch.cuda.device(self.device):
                function = self._functions.get(kernel) or self._compile(kernel)
                step = "launch"
                with self._cupy.cuda.Stream.from_external(stream):
                    function((blocks,), (THREADS,), (argument,))
        except Exception as error:  # CuPy's errors have no common base.
            raise UnavailableError(f"could not {step} {kernel.expression}: {error}") from error
