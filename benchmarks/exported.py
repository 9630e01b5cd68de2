"""A model in onnxruntime, exported with our operators and with torchvision's and torch's."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import interpol
from benchmarks.harness import Row, race
from benchmarks.regions import random_rois


class Model(nn.Module):
    def __init__(self, ops: Any, functional: Any) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.roi_align, self.grid_sample = ops.roi_align, functional.grid_sample
        self.moves, self.layer = (
            nn.Conv2d(64, 18, 3, padding=1),
            ops.DeformConv2d(64, 64, 3, padding=1),
        )

    def forward(self, maps: Tensor, grid: Tensor, rois: Tensor) -> Tensor:
        maps = self.grid_sample(self.layer(maps, self.moves(maps)), grid, align_corners=False)
        return self.roi_align(maps, rois, 7, 1 / 8, 2, True)


def exported() -> Iterator[Row]:
    import onnxruntime
    import torchvision

    maps = torch.randn(1, 64, 64, 64)
    inputs = {"maps": maps, "grid": 2 * torch.rand(1, 64, 64, 2) - 1}
    inputs["rois"] = random_rois(100, maps.shape)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Or the idle session's threads would slow the other.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    calls, nodes = [], []
    for model in Model(interpol.ops, interpol.functional), Model(torchvision.ops, nn.functional):
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(model.eval(), tuple(inputs.values()), verbose=False)
        session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
        calls.append(partial(session.run, None, {k: v.numpy() for k, v in inputs.items()}))
        nodes.append(len(program.model_proto.graph.node))
    ours, theirs = (lambda call=call: call()[0] for call in calls)
    row = race("Exported to ONNX, in onnxruntime", ours, "torchvision's export", theirs, 0.9, 1e-4)
    row.detail |= {"nodes": nodes[0], "peer nodes": nodes[1]}
    yield row
