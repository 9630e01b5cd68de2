"""The region operators and NMS beside torchvision."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import Row, race
from interpol.ops._nms import batched_nms, nms
from interpol.ops.ps_roi_align import ps_roi_align
from interpol.ops.ps_roi_pool import ps_roi_pool
from interpol.ops.roi_align import roi_align
from interpol.ops.roi_pool import roi_pool

FEATURES, STRIDE = (2, 256, 100, 152), 8


def random_rois(count: int, shape: tuple[int, ...]) -> Tensor:
    """Boxes of 32 to 292 pixels, inside the images whose features have that shape."""
    sides = 32 + 260 * torch.rand(count, 2)
    low = torch.rand(count, 2) * (STRIDE * torch.tensor(shape[:1:-1]) - sides)
    return torch.cat([torch.randint(shape[0], (count, 1)), low, low + sides], 1)


def pooled(
    name: str, ours: Callable[..., Tensor], x: Tensor, *args: Any, bar: float | None = None
) -> Row:
    """With the backward, if the features require a gradient."""
    import torchvision

    cotangent = torch.randn_like(ours(x, *args))

    def call(f: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        out = f(x, *args)
        return (out, *torch.autograd.grad(out, x, cotangent)) if x.requires_grad else (out,)

    peer = getattr(torchvision.ops, ours.__name__)
    inputs = (x, cotangent) if x.requires_grad else (x,)
    return race(name, lambda: call(ours), "torchvision", lambda: call(peer), bar, 1e-4, inputs)


def pooling(shape: tuple[int, ...] = FEATURES, count: int = 512) -> Iterator[Row]:
    x, rois = torch.randn(shape), random_rois(count, shape)
    args, trained = (rois, 7, 1 / STRIDE), x.detach().requires_grad_()
    yield pooled("roi_align", roi_align, x, *args, 2, bar=14)
    yield pooled("roi_align, with backward", roi_align, trained, *args, 2, bar=25)
    last = x.contiguous(memory_format=torch.channels_last)
    yield pooled("roi_align, channels-last", roi_align, last, *args, 2)
    yield pooled("roi_align, adaptive sampling", roi_align, x, *args, -1)
    yield pooled("roi_align, 16 boxes", roi_align, x, rois[:16], *args[1:], 2)
    yield pooled("roi_pool", roi_pool, x, *args)
    yield pooled("roi_pool, with backward", roi_pool, trained, *args)
    sensitive = torch.randn(shape[0], 10 * 49, *shape[2:])
    yield pooled("ps_roi_align, 10 classes", ps_roi_align, sensitive, *args, 2)
    yield pooled("ps_roi_pool, 10 classes", ps_roi_pool, sensitive, *args)


def suppression(count: int = 10_000) -> Iterator[Row]:
    from torchvision import ops

    sides = 150 * torch.rand(count, 2)
    low = torch.rand(count, 2) * (1000 - sides)
    # Distinct scores, since the peer's batched form does not keep the order of equal ones.
    boxes, scores = torch.cat([low, low + sides], 1), torch.randperm(count) / count
    few, idxs = count // 20, torch.randint(80, (count,))
    for name, f, args, bar in [
        (f"nms, {count} boxes", nms, (boxes, scores), 50),
        (f"nms, {few} boxes", nms, (boxes[:few], scores[:few]), None),
        (f"batched_nms, {count} boxes of 80 classes", batched_nms, (boxes, scores, idxs), None),
    ]:
        peer = getattr(ops, f.__name__)
        yield race(name, partial(f, *args, 0.5), "torchvision", partial(peer, *args, 0.5), bar, 0.0)
