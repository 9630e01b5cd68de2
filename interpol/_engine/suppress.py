"""Non-maximum suppression of boxes that are sorted by score: which of them are kept."""

from typing import Any

import torch
from torch import Tensor

from interpol._backends.overlap import OverlapOptions, check_shapes
from interpol._engine.primitive import Primitive


class _Suppress(Primitive):
    name, record, tensors, linear = "suppress", OverlapOptions, 2, True
    schema = "(Tensor boxes, Tensor? classes, ScalarType dtype, float threshold) -> Tensor"

    def check(self, boxes: Tensor, classes: Tensor | None, o: OverlapOptions) -> None:
        if classes is not None and classes.device != boxes.device:
            raise ValueError(f"the boxes are on {boxes.device} and classes on {classes.device}")

    def fake(self, boxes: Tensor, classes: Tensor | None, o: OverlapOptions) -> Tensor:
        check_shapes(boxes, classes)
        return boxes.new_empty(boxes.shape[:1], dtype=torch.bool)

    def vmap(self, size: int, dims: Any, *args: Any) -> Tensor:
        pairs = list(zip(args[:2], dims, strict=True))
        items = ([t if dim is None else t.select(dim, i) for t, dim in pairs] for i in range(size))
        return torch.stack([self(*item, args[2]) for item in items])

    def jvp(self, tangents: Any, *args: Any) -> None:
        return None


_SUPPRESS = _Suppress()


def suppress(boxes: Tensor, classes: Tensor | None, threshold: float) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.suppress(boxes.detach(), classes, torch.bool, threshold)
    else:
        return _SUPPRESS(boxes.detach(), classes, OverlapOptions(torch.bool, threshold))
