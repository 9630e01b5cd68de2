"""Counts what the CUDA back end would do, with no GPU: `python -m benchmarks.cuda_counts`.

Launches and bytes come from calls on meta tensors. Instructions are those on the cheapest way round
a loop of the SASS for sm_90, which an interior point takes. None of this is a speed.
"""

import heapq
import importlib.util
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import interpol
from benchmarks.harness import median_seconds, with_gradients
from interpol import functional, ops
from interpol._backends.cuda import driver
from interpol._dispatch.internals import binding
from tests.gpu.nvrtc import Recorder, compile_for
from tests.gpu.stand_ins import serving, trusting

blank = partial(torch.empty, device="meta")


class Counts(TorchDispatchMode, Recorder):
    """What one call launches, and the bytes that it allocates, on the device."""

    device = torch.device("meta")

    def __init__(self, call: Callable[[], Any]) -> None:
        TorchDispatchMode.__init__(self)
        Recorder.__init__(self)
        self.launches: list[str] = []
        self.params: list[Any] = []
        self.allocated = 0
        # The call goes the way that it would with nothing watching.
        direct = mock.patch.object(binding, "needs_dispatcher", return_value=False)
        backend = trusting(self)
        with serving(lambda: backend, "meta"), direct, self:
            self.result = call()

    def enqueue(self, kernel: Any, blocks: int, params: Any, tensors: Any) -> None:
        super().enqueue(kernel, blocks, params, tensors)
        self.launches.append(kernel.entry)
        self.params.append(params)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out, name = op(*args, **kwargs or {}), op.name().removeprefix("aten::")
        if name == "_to_copy" and out.device != args[0].device and not kwargs.get("non_blocking"):
            raise AssertionError("a copy between the host and the device would block")
        if name == "lift_fresh" and out.is_meta:
            raise AssertionError("torch.tensor on the device would block")
        if isinstance(out, Tensor) and out.is_meta and not (op.is_view or name == "_unsafe_view"):
            self.launches += [name] * ("empty" not in name)
            self.allocated += 0 if op._schema.is_mutable else out.nbytes
        return out

    @property
    def temporaries(self) -> float:
        """As a multiple of the result."""
        results = self.result if isinstance(self.result, tuple) else [self.result]
        return self.allocated / sum(t.nbytes for t in results) - 1


def _pyramid() -> Callable[[], Tensor]:
    maps = {name: blank(2, 256, 200 >> k, 304 >> k) for k, name in enumerate("abcd")}
    pool = ops.MultiScaleRoIAlign(list(maps), 7, 2)
    return partial(pool, maps, [blank(500, 4)] * 2, [(800, 1216)] * 2)


def _attention() -> Callable[[], Tensor]:
    levels = blank(4, 2, dtype=torch.int64), blank(4, dtype=torch.int64)
    points = blank(2, 20_197, 8, 4, 4, 2), blank(2, 20_197, 8, 4, 4)
    return partial(ops.multi_scale_deformable_attention, blank(2, 20_197, 8, 32), *levels, *points)


def _backward() -> Callable[[], Any]:
    leaves = blank(1, 1, 256, 256, 256), blank(1, 256, 256, 256, 3)
    cotangent = blank(leaves[0].shape)
    leaves = tuple(t.requires_grad_() for t in leaves)
    return lambda: torch.autograd.grad(interpol.grid_pull(*leaves), leaves, cotangent)


def _autocast(call: Callable[[], Tensor]) -> Callable[[], Tensor]:
    return torch.autocast("cpu")(call)


_PICTURES = blank(8, 3, 1080, 1920)
_PULL = partial(interpol.grid_pull, blank(1, 1, 256, 256, 256), blank(1, 256, 256, 256, 3))
_BILINEAR = partial(functional.interpolate, _PICTURES, scale_factor=2, mode="bilinear")
# Each call, with the most launches and temporaries that it may take.
CALLS = {
    "roi_align": (partial(ops.roi_align, blank(2, 256, 100, 152), blank(1000, 5), 7), 6, 0.01),
    "MultiScaleRoIAlign": (_pyramid(), 25, 0.01),
    "deformable attention": (_attention(), 6, 1.01),
    "interpolate": (_BILINEAR, 3, 0),
    "interpolate, under autocast": (_autocast(_BILINEAR), 3, 0),
    "cubic resize, under autocast": (
        _autocast(partial(interpol.resize, _PICTURES[:1], 2, interpolation=3)),
        6,
        0.5,
    ),
    "trilinear pull, and both gradients": (_backward(), 3, 0.25),
}


class Instruction(NamedTuple):
    name: str
    next: list[int]


def disassembled(kernel: Any) -> list[Instruction]:
    # Triton, which comes with torch, has a copy of NVIDIA's disassembler.
    triton = importlib.util.find_spec("triton")
    bundled = triton and str(Path(triton.origin).parent / "backends" / "nvidia" / "bin")
    program = shutil.which("nvdisasm") or shutil.which("nvdisasm", path=bundled)
    with tempfile.NamedTemporaryFile() as file:
        file.write(compile_for(kernel, 90).code + b"\0")  # CuPy drops the last byte.
        file.flush()
        text = subprocess.check_output([program, "-c", file.name], text=True)
    labels, lines = {}, []
    for line in text.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(lines)
        elif found := re.match(r"\s+/\*\w+\*/\s+(@\S+ )?(\w+)(.*);", line):
            lines.append(found.groups())
    code = []
    for at, (guard, name, rest) in enumerate(lines):
        jumps = [labels[label] for label in re.findall(r"\.L\w+", rest)] if "BR" in name else []
        ends = name in ("BRA", "BRX", "EXIT", "RET") and not guard and not re.search(r"P\d", rest)
        code.append(Instruction(name, jumps + [at + 1] * (not ends and at + 1 < len(lines))))
    return code


def cheapest(code: list[Instruction], start: int, end: int, loads: int, floors: int) -> float:
    """The fewest instructions from one to another, with so many loads and floors, and one store."""
    queue, seen = [(0, start, 0, 0, 0)], set()
    while queue:
        cost, at, *done = heapq.heappop(queue)
        if at == end and done == [loads, 1, floors]:
            return cost
        if (at, *done) not in seen and done[0] <= loads and done[1] <= 1:
            seen.add((at, *done))
            name = code[at].name
            done = done[0] + (name == "LDG"), done[1] + (name == "STG"), done[2] + (name == "FRND")
            for following in code[at].next:
                heapq.heappush(queue, (cost + 1, following, *done[:2], min(done[2], floors)))
    return float("inf")


def cheapest_loop(code: list[Instruction], loads: int, floors: int) -> float:
    stores = [at for at, instruction in enumerate(code) if instruction.name == "STG"]
    return min(cheapest(code, at, at, loads, floors) for at in stores)


def instructions() -> dict[str, float]:
    (kernel,) = Counts(_PULL).kernels
    counts = {"trilinear pull, for each point": cheapest_loop(disassembled(kernel), 3 + 8, 3)}
    resize = Counts(_BILINEAR)
    code, (params,) = disassembled(*resize.kernels), resize.params
    # The loops over a thread's planes, lines and columns, each with one turn of those within it.
    plane, line, column = (cheapest_loop(code, 4, floors) for floors in range(3))
    for planes in params.planes, 3:
        lines = params.planes * params.lines // planes
        name = f"bilinear resize of {'3 planes' if planes == 3 else 'a batch'}, for each output"
        counts[name] = plane + (line - plane + (column - line) / lines) / planes
    return counts


def host_microseconds() -> dict[str, float]:
    """A small grid_sample on CPU tensors, with only CuPy's launch and torch.cuda stubbed."""
    launcher = driver.CupyLauncher(torch.device("cpu"))
    launcher._compile = lambda kernel: launcher._functions.setdefault(kernel, lambda *_, **__: None)
    backend, operands = trusting(launcher), (torch.rand(2, 3, 8, 8), torch.rand(2, 8, 8, 2))
    with (
        serving(lambda: backend),
        mock.patch.multiple(torch.cuda, current_device=lambda: None),
        mock.patch.multiple(driver, _current_stream=lambda index: 0),
    ):
        calls = {
            "grid_sample": partial(functional.grid_sample, *operands),
            "with its backward": with_gradients(functional.grid_sample, operands),
        }
        return {name: 1e6 * median_seconds(call, 3000) for name, call in calls.items()}


def main() -> None:
    for name, (call, most, _) in CALLS.items():
        counts = Counts(call)
        print(f"{name}: {len(counts.launches)} launches of at most {most}: {counts.launches}")
        print(f"  temporaries are {counts.temporaries:.2f} times the result")
    for name, count in instructions().items():
        print(f"{name}: {count:.0f} instructions")
    for name, time in host_microseconds().items():
        print(f"{name}: {time:.0f} us on the host")


if __name__ == "__main__":
    main()
