"""The CUDA kernels of NMS against the TorchScript twin."""

import pytest
import torch

from interpol._backends import cuda, twin
from interpol._core.options import OverlapOptions
from tests.gpu.cases import F32, F64, assert_same
from tests.gpu.test_nvrtc import assert_in_registers, kernels_of

CASES = {"upright": (F32, 4, 0), "rotated": (F32, 5, 2), "volumes": (F64, 6, 0)}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def arguments(dtype, width, classes, count=200):
    boxes = 20 * torch.rand(count, width, dtype=dtype)
    if width != 5:
        boxes[:, width // 2 :] += boxes[:, : width // 2]
    ids = torch.randint(classes, (count,)) if classes else None
    return boxes, torch.rand(count), ids, OverlapOptions(torch.int64, 0.3)


@each_case
def test_kernels_match_the_twin(kernels, case):
    given = arguments(*case)
    assert_same(kernels.suppress(*given), twin.BACKEND.suppress(*given))


def test_suppression_in_several_rounds(kernels, monkeypatch):
    monkeypatch.setattr(cuda.suppress, "ROUND", 128)
    given = arguments(F32, 4, 3, count=321)
    assert_same(kernels.suppress(*given), twin.BACKEND.suppress(*given))


@each_case
def test_kernels_compile(case):
    assert_in_registers(kernels_of("suppress", *arguments(*case)), [90 if F64 in case else 80])
