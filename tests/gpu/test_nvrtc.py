"""NVRTC compiles what the launcher asks for, to code that stays in registers."""

import re
import shutil

import pytest
import torch

from interpol._backends.cuda import launcher, sources
from interpol._backends.structs import TYPES
from interpol._core import codes
from interpol._core.options import FilterOptions
from tests.gpu.cases import CALLS, CASES, F16, F32, F64, Case, channels_last
from tests.gpu.nvrtc import Recorder, compile_for
from tests.gpu.stand_ins import trusting

pytest.importorskip("cupy")

ARCHITECTURES = (80, 90)


def kernels_of(primitive, *arguments):
    recorder = Recorder()
    getattr(trusting(recorder), primitive)(*arguments)
    return recorder.kernels


def compiled(kernels, architectures=ARCHITECTURES):
    reports = [compile_for(kernel, arch) for kernel in kernels for arch in architectures]
    assert reports
    for report in reports:
        assert report.code.startswith(b"\x7fELF")
        assert "warning" not in report.log, report.log
    return reports


def assert_in_registers(kernels, architectures=ARCHITECTURES):
    for report in compiled(kernels, architectures):
        assert report.local_bytes == 0, report.log


@pytest.mark.parametrize("primitive", ["gather", "scatter", "contract", "vote"])
@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("ndim", [2, 3])
def test_low_orders_use_no_local_memory(ndim, order, primitive):
    dtype = torch.int32 if primitive == "vote" else F32
    bound = (codes.DCT2, codes.ZERO, codes.DFT, codes.ZERO)[order]
    case = Case(primitive, (2, 3, *[5] * ndim), [order] * ndim, [bound] * ndim, dtype=dtype)
    assert_in_registers(kernels_of(primitive, *case.arguments(primitive)))


# The architectures take turns, to halve the time.
@pytest.mark.parametrize(
    ("name", "primitive", "arch"), [(*call, ARCHITECTURES[i % 2]) for i, call in enumerate(CALLS)]
)
def test_the_covering_set_compiles(name, primitive, arch):
    compiled(kernels_of(primitive, *CASES[name].arguments(primitive)), [arch])


def test_one_kernel_serves_every_bound():
    cases = [Case("gather", (1, 1, 5, 5), [1, 1], [bound] * 2) for bound in range(7)]
    assert len({kernels_of("gather", *case.arguments("gather"))[0] for case in cases}) == 1


def test_the_deterministic_push_compiles(deterministic):
    assert_in_registers(kernels_of("scatter", *CASES["trilinear"].arguments("scatter")))
    compiled(kernels_of("scatter", *CASES["slopes-of-displacements"].arguments("scatter")))


@pytest.mark.parametrize(("order", "dtype"), [(3, F32), (7, F64)])
def test_the_prefilter_uses_no_local_memory(order, dtype):
    o = FilterOptions(dtype, [order] * 2, [codes.DCT2] * 2, [-1, -2])
    assert_in_registers(kernels_of("prefilter", torch.zeros(2000, 9, dtype=dtype), o))
    assert_in_registers(kernels_of("prefilter", torch.zeros(9, 9, dtype=dtype), o))


def test_every_label_type_has_a_c_type_of_its_size_and_sign():
    checks = [
        f"static_assert(sizeof({name}) == {dtype.itemsize});"
        f"using T{i} = {name}; static_assert((T{i}(-1) < 0) == {int(dtype.is_signed)});"
        for i, (dtype, code) in enumerate(TYPES.items())
        if not dtype.is_floating_point and dtype != torch.uint64
        for name in [sources.C_TYPES[code]]
    ]

    class Checked(sources.Kernel):
        source = launcher._UPLOAD.source + "\n".join(checks)

    compiled([Checked(*launcher._UPLOAD)], [80])


def test_a_huge_image_gets_64_bit_offsets():
    _, coords, _, _, o = CASES["trilinear"].arguments("gather")
    recorder = Recorder()
    recorder.device = meta = torch.device("meta")
    for side, index in [(800, "int"), (850, "long long")]:
        image = torch.empty(2, 2, side, side, side, device=meta)
        trusting(recorder).gather(image, coords.to(meta), None, None, o)
        assert f"Spec<float, {index}," in recorder.kernels[-1].expression
    assert_in_registers(recorder.kernels[-1:])


@pytest.mark.parametrize("dtype", [F32, F16])
def test_channels_last_is_read_16_bytes_at_a_time(dtype):
    case = Case(
        "gather", (2, 64, 5, 5), [1, 1], [codes.ZERO] * 2, dtype=dtype, layout=channels_last
    )
    (kernel,) = kernels_of("gather", *case.arguments("gather"))
    ptx = compile_for(kernel, 80, ptx=True).code
    assert len(re.findall(rb"ld\.global\.nc\.v4\.[ubf]32", ptx)) >= 4
    assert b"cvt.rn.f32.f64" not in ptx.replace(b".ftz", b"")  # The floats come ready.


def test_the_cached_source_changes_with_a_header(tmp_path, monkeypatch):
    """CuPy's disk cache is keyed by the source, and does not look into an #include."""
    (kernel,) = kernels_of("gather", *CASES["trilinear"].arguments("gather"))
    before = kernel.source
    assert '#include "' not in before
    shutil.copytree(sources.root(), tmp_path / "cuda")
    with (tmp_path / "cuda" / "common" / "spline.h").open("a") as header:
        header.write("// changed\n")
    monkeypatch.setattr(sources, "root", lambda: tmp_path / "cuda")
    assert kernel.source.replace("// changed\n", "") == before != kernel.source
