"""Launches any kernel of cuda/device: its geometry, and its one struct of arguments."""

import abc
import ctypes
from collections.abc import Callable

import torch
from torch import Tensor

from interpol._backends.cuda.sources import Kernel

THREADS = 128  # kThreads in cuda/device/kernel.h
WARP = 32

# Threads that keep a large GPU busy. It does not depend on the GPU, so neither do the sums.
BUSY = 1 << 18
# Enough to fill any GPU many times over. Beyond it threads loop, and set up only once.
MAX_BLOCKS = 1 << 14


def index_type(span: int) -> str:
    """The narrowest type for offsets and counts up to `span`, and a loop's step beyond them."""
    return "int" if span + 2 * MAX_BLOCKS * THREADS < 1 << 31 else "long long"


class UploadParams(ctypes.Structure):
    _fields_ = (
        ("target", ctypes.c_void_p),
        ("count", ctypes.c_int),
        ("words", ctypes.c_uint * 1000),
    )


_UPLOAD = Kernel("upload.cu", "upload", (), UploadParams)


class Launcher(abc.ABC):
    """Runs kernels on one device. Nothing here waits for it, or allocates except through torch."""

    device: torch.device
    detail: str
    # Called before each launch. It raises for a kernel that must not run.
    admit: Callable[[Kernel], None] = staticmethod(lambda kernel: None)

    @abc.abstractmethod
    def capturing(self) -> bool:
        """Whether launches are being recorded in a graph, and not run."""

    @abc.abstractmethod
    def enqueue(
        self, kernel: Kernel, blocks: int, params: ctypes.Structure, tensors: dict[str, Tensor]
    ) -> None:
        """Starts blocks of THREADS threads. `params` already points to the tensors."""

    def launch(
        self, kernel: Kernel, threads: int, params: ctypes.Structure, **tensors: Tensor | None
    ) -> None:
        """Runs a kernel that has work for so many threads. Keywords set the pointers of `params`.

        `params` itself is not changed, so it may be cached and shared.
        """
        if threads == 0:
            return
        self.admit(kernel)
        packed = kernel.params.from_buffer_copy(params)
        given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        for name, tensor in given.items():
            if tensor.device != self.device:
                raise ValueError(f"expected {name} on {self.device}, got it on {tensor.device}")
            setattr(packed, name, tensor.data_ptr())
        self.enqueue(kernel, min(-(-threads // THREADS), MAX_BLOCKS), packed, given)

    def upload(self, table: Tensor) -> Tensor:
        """A small, contiguous CPU tensor of 4- or 8-byte elements, copied to the device."""
        out = torch.empty(table.shape, dtype=table.dtype, device=self.device)
        words, params = out.view(-1).view(torch.int32), UploadParams()
        room = len(params.words)
        for first in range(0, len(words), room):
            params.count = min(len(words) - first, room)
            ctypes.memmove(params.words, table.data_ptr() + 4 * first, 4 * params.count)
            self.launch(_UPLOAD, params.count, params, target=words[first:])
        return out
