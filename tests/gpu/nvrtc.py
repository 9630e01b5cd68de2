"""Compiles kernels for a GPU that is not there, through CuPy's own compiler calls."""

import io
import re
from typing import NamedTuple

import torch

from interpol._backends.cuda.launcher import Launcher
from interpol._backends.cuda.sources import OPTIONS


class Recorder(Launcher):
    """Notes the kernels that calls ask for, and runs none."""

    device, detail = torch.device("cpu"), "a recorder"

    def __init__(self):
        self.kernels = []

    def capturing(self):
        return True

    def enqueue(self, kernel, blocks, params, tensors):
        if kernel not in self.kernels:
            self.kernels.append(kernel)


class Report(NamedTuple):
    code: bytes
    registers: int
    local_bytes: int  # the stack frame and the spills
    log: str


def compile_for(kernel, arch, ptx=False):
    """What RawModule does, less the driver: it needs one to name the architecture and to load."""
    from cupy._core.core import assemble_cupy_compiler_options
    from cupy.cuda.compiler import _NVRTCProgram

    # cupy/cuda/compiler.py adds the next three options. The last only asks for the report.
    options = (
        *assemble_cupy_compiler_options(OPTIONS),
        "-ftz=true",
        f"-arch={'compute' if ptx else 'sm'}_{arch}",
        "--device-as-default-execution-space",
        "--ptxas-options=-v",
    )
    program = _NVRTCProgram(
        kernel.source, name_expressions=[kernel.expression], method="ptx" if ptx else "cubin"
    )
    stream = io.StringIO()
    code, _ = program.compile(options, stream)
    log = stream.getvalue()
    if ptx:
        return Report(code, 0, 0, log)
    local = re.findall(r"(\d+) bytes (?:stack frame|spill)", log)
    assert local, log
    return Report(code, int(re.search(r"Used (\d+) registers", log)[1]), sum(map(int, local)), log)
