"""Non-maximum suppression of upright boxes in 2-d and 3-d, and of rotated ones in 2-d."""

from torch import Tensor

from interpol._core.arguments import as_float, check_tensor
from interpol._dispatch.fx import leaf
from interpol.primitives.suppress import suppress


def _check_per_box(name: str, argument: str, value: Tensor, boxes: Tensor) -> None:
    check_tensor(name, argument, value)
    if value.dim() != 1 or value.shape[0] != boxes.shape[0]:
        raise RuntimeError(
            f"{name}: {argument} must have shape [{boxes.shape[0]}], one for each box, "
            f"got {list(value.shape)}"
        )
    if value.device != boxes.device:
        raise RuntimeError(f"{name}: boxes are on {boxes.device} and {argument} on {value.device}")
    if value.is_complex() or boxes.is_complex():
        raise TypeError(f"{name}: boxes and {argument} must be real, got a complex tensor")


def _kept(
    name: str, boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float, rotated: bool
) -> Tensor:
    check_tensor(name, "boxes", boxes)
    if boxes.dim() != 2 or boxes.shape[1] not in ([5] if rotated else [4, 6]):
        wanted = "(N, 5)" if rotated else "(N, 4), or (N, 6) in 3-d"
        raise RuntimeError(f"{name}: boxes must be {wanted}, got shape {list(boxes.shape)}")
    _check_per_box(name, "scores", scores, boxes)
    threshold = as_float(threshold, "iou_threshold")
    if threshold != threshold:
        raise ValueError(f"{name}: iou_threshold must be a number, got nan")
    if idxs is not None:
        _check_per_box(name, "idxs", idxs, boxes)
    order = suppress(boxes, scores, idxs, threshold)
    return order.index_select(0, (order >= 0).nonzero()[:, 0])


@leaf
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Goes through boxes by decreasing score, and drops each that overlaps a kept one too much.

    Equal scores keep their order, and NaN scores come first. An empty, inverted or non-finite
    box overlaps nothing. The arithmetic is float32, or float64 for float64 boxes.

    Args:
        boxes: ``(N, 4)`` as ``(x1, y1, x2, y2)``, or ``(N, 6)`` as ``(x1, y1, z1, x2, y2, z2)``.
        scores: ``(N,)``.
        iou_threshold: a box is dropped if its IoU with a kept box is strictly greater.

    Returns:
        The int64 indices of the kept boxes, by decreasing score.

    >>> import torch
    >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 8, 8]])
    >>> nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5)
    tensor([1, 2])
    """
    return _kept("nms", boxes, scores, None, iou_threshold, False)


@leaf
def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` within each class. Classes are compared by id, so coordinates may be any size or sign.

    Args:
        boxes, scores, iou_threshold: as for `nms`.
        idxs: ``(N,)``, each box's class.

    Returns:
        The int64 indices of the kept boxes of all classes, by decreasing score.

    >>> import torch
    >>> boxes = torch.tensor([[-9.0, -9, -1, -1]]).repeat(3, 1)
    >>> batched_nms(boxes, torch.tensor([0.5, 0.9, 0.7]), torch.tensor([0, 1, 1]), 0.5)
    tensor([1, 0])
    """
    check_tensor("batched_nms", "idxs", idxs)
    check_tensor("batched_nms", "boxes", boxes)
    if boxes.dim() == 1 and boxes.shape[0] == 0:  # An empty list of boxes, as torchvision takes it.
        boxes = boxes.view(0, 4)
    return _kept("batched_nms", boxes, scores, idxs, iou_threshold, False)


@leaf
def nms_rotated(
    boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None = None
) -> Tensor:
    """`nms` of rotated boxes, by the exact area of their overlap. It does not export to ONNX.

    Args:
        boxes: ``(N, 5)`` in the format ``cxcywhr``: centre, width, height and degrees. The width
            runs along ``(cos r, -sin r)``, so angles are counter-clockwise in an image.
        scores, iou_threshold: as for `nms`.
        idxs: ``(N,)`` classes. If given, boxes suppress only those of their own class.

    Returns:
        The int64 indices of the kept boxes, by decreasing score.

    >>> import torch
    >>> boxes = torch.tensor([[0.0, 0, 8, 1, 45], [0, 0, 8, 1, -45], [0, 0, 1, 8, 135]])
    >>> nms_rotated(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5)
    tensor([0, 1])
    """
    return _kept("nms_rotated", boxes, scores, idxs, iou_threshold, True)
