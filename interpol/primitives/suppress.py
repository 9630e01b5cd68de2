"""Non-maximum suppression: the boxes' indices by decreasing score, with -1 for those dropped."""

from typing import Any

import torch
from torch import Tensor

from interpol._core.options import OverlapOptions, check_boxes
from interpol._dispatch.primitive import Changes, Dims, Primitive


class _Suppress(Primitive):
    name, record, tensors = "suppress", OverlapOptions, 3
    schema = (
        "(Tensor boxes, Tensor scores, Tensor? classes, ScalarType dtype, float threshold) "
        "-> Tensor"
    )

    def check(self, boxes: Tensor, scores: Tensor, classes: Tensor | None, o: Any) -> None:
        devices = [str(t.device) for t in (boxes, scores, classes) if t is not None]
        if len(set(devices)) > 1:
            raise ValueError(f"the operands must share a device, got {devices}")

    def fake(self, boxes: Tensor, scores: Tensor, classes: Tensor | None, o: Any) -> Tensor:
        check_boxes(boxes, scores, classes)
        return boxes.new_empty(boxes.shape[:1], dtype=torch.int64)

    def vmap(self, size: int, dims: Dims, *args: Any) -> Tensor:
        pairs = list(zip(args[:3], dims, strict=True))
        items = ([t if dim is None else t.select(dim, i) for t, dim in pairs] for i in range(size))
        return torch.stack([self(*item, args[3]) for item in items])

    def jvp(self, tangents: Changes, *args: Any) -> None:
        return None


_SUPPRESS = _Suppress()


def suppress(boxes: Tensor, scores: Tensor, classes: Tensor | None, threshold: float) -> Tensor:
    operands = boxes.detach(), scores.detach(), None if classes is None else classes.detach()
    if torch.jit.is_scripting():
        return torch.ops.interpol.suppress(*operands, torch.int64, threshold)
    else:
        return _SUPPRESS(*operands, OverlapOptions(torch.int64, threshold))
