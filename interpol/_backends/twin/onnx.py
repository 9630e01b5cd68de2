"""Non-maximum suppression as ONNX's standard operator."""

import torch
from torch import Tensor

from interpol._backends.overlap import rounded_down
from interpol._core.options import OverlapOptions, check_boxes
from interpol._core.types import real_dtype


def suppress(boxes: Tensor, scores: Tensor, classes: Tensor | None, o: OverlapOptions) -> Tensor:
    check_boxes(boxes, scores, classes)
    if boxes.shape[1] != 4 or not o.threshold >= 0:
        raise NotImplementedError(
            "ONNX suppresses only upright 2-d boxes, at a threshold of 0 or more; "
            f"got boxes of {boxes.shape[1]} columns and {o.threshold}"
        )
    # ONNX's sort is stable. Ranks then stand in for the scores, so that nothing ties.
    scores = scores.to(real_dtype([scores.dtype]))
    finite = scores.clamp(max=torch.finfo(torch.float32).max)
    order = torch.where(scores.isnan(), torch.inf, finite).sort(descending=True).indices
    # ONNX would turn an inverted box round. An empty one overlaps nothing there either.
    boxes = boxes[order].float()
    sides = boxes[:, 2:] - boxes[:, :2]
    boxes = torch.where(((sides > 0) & (sides < torch.inf)).all(1, keepdim=True), boxes, 0.0)
    position = torch.arange(boxes.shape[0], device=boxes.device)
    scores = (boxes.shape[0] - position).float()[None]
    if classes is not None:
        # A row of scores for each class, in which other classes' boxes fall below the cut.
        classes, ordered = classes[order], classes.sort().values
        earlier = ordered[(position - 1).clamp(min=0)]
        distinct = ordered[((position == 0) | (ordered != earlier)).nonzero()[:, 0]]
        scores = torch.where(distinct[:, None] == classes, scores, 0.0)
    # This only makes a symbol for the result's length.
    length = scores.nonzero().shape[0]
    limits = (
        position.new_full([1], 1 << 31) - 1,
        boxes.new_full([1], rounded_down(min(o.threshold, 1.0), torch.float32)),
        boxes.new_full([1], 0.5),
    )
    chosen = torch.onnx.ops.symbolic(
        "NonMaxSuppression",
        (boxes[None], scores[None], *limits),
        dtype=torch.int64,
        shape=(length, 3),
    )[:, 2]
    return torch.full_like(order, -1).scatter(0, chosen, order[chosen])
