"""OpenVINO's operators as rivals."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import seconds


def compiled(build: Callable[..., Any], *operands: Tensor) -> Callable[[], Any]:
    """A call of the one-node model build(opset, *parameters), in float32, with torch's threads."""
    import openvino
    from openvino import opset13

    arrays = [t.contiguous().numpy() for t in operands]
    parameters = [opset13.parameter(a.shape, a.dtype) for a in arrays]
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Model([build(opset13, *parameters)], parameters)
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True)[0]


def rested(call: Callable[[], Any]) -> float:
    """A clock. Each library's threads spin after a call, and would slow the other library."""
    time.sleep(0.05)
    call()
    return seconds(call)
