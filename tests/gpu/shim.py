"""A launcher that runs the CUDA kernels on the host, under sanitizers. It is not a back end.

It takes the real launcher's source, specialisation, struct and geometry, and replaces only CuPy.
"""

import ctypes
import functools
import hashlib
import os
import struct
import subprocess
from pathlib import Path

import torch

from interpol._backends.cuda.launcher import THREADS, Launcher

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "shim"
COMPILER = os.environ.get("CXX", "g++")
FLAGS = [
    "-std=c++17",
    "-O0",
    "-nostdinc++",  # NVRTC has no standard library either, and it is slow to parse.
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fsanitize=address,alignment,bounds,shift,signed-integer-overflow,float-cast-overflow",
    "-fno-sanitize-recover=all",
]


class ShimError(Exception):
    """A kernel did not compile, or a sanitizer stopped it."""


@functools.cache
def _version():
    return subprocess.run([COMPILER, "--version"], capture_output=True, check=True).stdout.decode()


@functools.cache
def _build(source, *flags):
    """Compiles once for each content."""
    command = [COMPILER, *FLAGS, "-x", "c++", "-", *flags]
    key = repr((_version(), command, source, (HERE / "shim.h").read_text()))
    path = CACHE / hashlib.sha256(key.encode()).hexdigest()[:32]
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        command += ["-I", HERE, "-o", partial]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode:
            raise ShimError(done.stderr)
        partial.replace(path)
    return path


def _library(kernel):
    params = f"*static_cast<const interpol::{kernel.params.__name__}*>(params)"
    entry = f'extern "C" void shim_entry(const void* params) {{ {kernel.expression}({params}); }}'
    # Without forced inlining a kernel compiles several times faster.
    source = kernel.source.replace("__attribute__((always_inline))", "")
    return _build(f'#include "shim.h"\n{source}{entry}\n', "-shared", "-fPIC")


def _bytes_spanned(tensor):
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


def _words(*values):
    return struct.pack(f"{len(values)}Q", *values)


class ShimLauncher(Launcher):
    device, detail = torch.device("cpu"), "the host shim"

    def __init__(self):
        self.seed = 0  # of the order of the threads
        self.launches = []  # (kernel, blocks)

    def capturing(self):
        return False

    def enqueue(self, kernel, blocks, params, tensors):
        self.launches.append((kernel, blocks))
        # Tensors that start at one address share one copy, as a filter in place needs.
        buffers = {}
        for name, tensor in tensors.items():
            size, fields = buffers.get(getattr(params, name) or 0, (0, []))
            fields.append(getattr(kernel.params, name).offset)
            buffers[getattr(params, name) or 0] = max(size, _bytes_spanned(tensor)), fields
        before = {at: ctypes.string_at(at, size) for at, (size, _) in buffers.items()}
        launch = [_words(self.seed, blocks, THREADS, ctypes.sizeof(params)), bytes(params)]
        launch.append(_words(len(buffers)))
        for at, (size, fields) in buffers.items():
            launch += [_words(at % 16, size), before[at], _words(len(fields), *fields)]

        done = subprocess.run(
            [_build((HERE / "shim.cpp").read_text(), "-rdynamic", "-ldl"), _library(kernel)],
            input=b"".join(launch),
            capture_output=True,
            env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"},
        )
        if done.returncode:
            raise ShimError(f"{kernel.expression}\n{done.stderr.decode()}")
        first = 0
        for at, (size, _) in buffers.items():
            after, first = done.stdout[first : first + size], first + size
            if after != before[at]:
                ctypes.memmove(at, after, size)
