"""Deformable convolution beside torchvision, and deformable attention beside grid_sample."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import openvino_peer
from benchmarks.harness import Row, check_same, race, with_gradients
from interpol import ops

LEVELS = ((64, 64), (32, 32), (16, 16), (8, 8))


same_gradients = partial(check_same, tolerance=1e-3, outliers=1e-3)


def conv_operands(batch: int = 2, channels: int = 128, side: int = 64) -> list[Tensor]:
    """Input, offsets of about a pixel, weight, bias and mask, for a padded 3 x 3 kernel."""
    return [
        torch.randn(batch, channels, side, side),
        torch.randn(batch, 18, side, side),
        torch.randn(channels, channels, 3, 3) / (3 * channels**0.5),
        torch.randn(channels),
        torch.rand(batch, 9, side, side),
    ]


def masked(conv: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: conv(*operands[:4], padding=(1, 1), mask=operands[4])


def deform_conv(batch: int = 2, channels: int = 128, side: int = 64) -> Iterator[Row]:
    import torchvision

    ours, peer = masked(ops.deform_conv2d), masked(torchvision.ops.deform_conv2d)
    name = f"deform_conv2d, {batch}x{channels}x{side}x{side}, masked"
    operands = conv_operands(batch, channels, side)
    yield race(name, partial(ours, *operands), "torchvision", partial(peer, *operands), 5, 1e-4)
    calls = [with_gradients(f, operands) for f in (ours, peer)]
    yield race(name + ", all gradients", calls[0], "torchvision", calls[1], 10, same_gradients)
    image, offset, weight, bias, mask = operands

    def node(opset: Any, x: Any, offsets: Any, masks: Any) -> Any:
        ones, kernel = [1, 1], opset.constant(weight.numpy())
        sums = opset.deformable_convolution(
            x, offsets, kernel, ones, ones, ones, ones, masks, bilinear_interpolation_pad=True
        )
        return opset.add(sums, opset.constant(bias.view(-1, 1, 1).numpy()))

    rival = openvino_peer.compiled(node, image, offset, mask)
    yield race(
        name, partial(ours, *operands), "OpenVINO", rival, 1.5, 1e-4, clock=openvino_peer.rested
    )


def _by_grid_sample(value: Tensor, locations: Tensor, weights: Tensor, levels: Any) -> Tensor:
    """The usual formulation: sample each level, stack, weight and sum."""
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in levels], -1)
    samples = [
        F.grid_sample(maps[i].unflatten(-1, shape), grids[:, :, i], align_corners=False)
        for i, shape in enumerate(levels)
    ]
    shares = weights.transpose(1, 2).flatten(0, 1).flatten(-2).unsqueeze(1)
    out = (torch.stack(samples, -2).flatten(-2) * shares).sum(-1)
    return out.view(len(value), -1, out.shape[-1]).transpose(1, 2).contiguous()


def attention_case(queries: int, levels: Sequence[tuple[int, int]], device: Any) -> tuple[Any, ...]:
    """Our function, the peer's and their operands. The shapes lie on the device, as in a DETR."""
    shapes = torch.tensor(levels)
    areas = shapes.prod(1)
    starts = areas.cumsum(0) - areas
    points = 1, queries, 8, len(levels), 4
    # Each query looks some pixels around a place of its own.
    locations = (
        torch.rand(1, queries, 1, 1, 1, 2) + 2 * torch.randn(*points, 2) / shapes.flip(1)[:, None]
    )
    weights = torch.randn(points).flatten(3).softmax(3).view(points)
    operands = torch.randn(1, int(areas.sum()), 8, 32), locations, weights
    shapes, starts = shapes.to(device), starts.to(device)

    def ours(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return ops.multi_scale_deformable_attention(value, shapes, starts, locations, weights)

    return ours, partial(_by_grid_sample, levels=levels), [t.to(device) for t in operands]


def attention(queries: int = 5000) -> Iterator[Row]:
    ours, peer, operands = attention_case(queries, LEVELS, "cpu")
    name = f"deformable attention, {queries} queries"
    yield race(name, partial(ours, *operands), "F.grid_sample", partial(peer, *operands), 6, 1e-4)
    calls = [with_gradients(f, operands) for f in (ours, peer)]
    yield race(name + ", all gradients", calls[0], "F.grid_sample", calls[1], None, same_gradients)
