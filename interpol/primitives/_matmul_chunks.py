"""The kernels of `sample_matmul`, whose operands matmul.py describes.

The gathered columns are `taps` times the image. They are made a chunk at a time, and made again
in the backward pass.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from interpol._core.options import Options
from interpol._core.types import laid_out
from interpol._dispatch.primitive import Maybe
from interpol.primitives._points_operators import CONTRACT, GATHER, SCATTER

# Elements of a chunk's columns: what fits a CPU's last cache, and what keeps a GPU busy.
_CPU_BUDGET, _DEVICE_BUDGET = 1 << 20, 1 << 25


def _grouped(columns: Tensor, weight: Tensor) -> Tensor:
    return columns.reshape(columns.shape[0], weight.shape[0], weight.shape[2], columns.shape[-1])


def _fold(tensor: Tensor) -> Tensor:
    """(N, groups, rows, P) as (groups, rows, N * P). Broadcasting would copy the weight N times."""
    batch, groups, rows, count = tensor.shape
    return tensor.permute(1, 2, 0, 3).reshape(groups, rows, batch * count)


def _times(matrices: Tensor, tensor: Tensor) -> Tensor:
    out = (matrices @ _fold(tensor)).reshape(*matrices.shape[:2], tensor.shape[0], tensor.shape[3])
    return out.permute(2, 0, 1, 3)


def product(columns: Tensor, weight: Tensor) -> Tensor:
    return _times(weight, _grouped(columns, weight))


def to_weight(cotangent: Tensor, columns: Tensor, weight: Tensor) -> Tensor:
    return _fold(cotangent) @ _fold(_grouped(columns, weight)).mT


def to_columns(cotangent: Tensor, weight: Tensor, image: Tensor, coords: Tensor) -> Tensor:
    return _times(weight.mT, cotangent).reshape(*image.shape[:3], *coords.shape[2:4])


class _Matmul:
    """The product and its gradients, for one chunk at a time."""

    def __init__(self, weight: Tensor, o: Options) -> None:
        self.weight, self.o = weight, o

    def arranged(self, image: Tensor) -> Tensor:
        return image

    def columns(self, image: Tensor, coords: Tensor, mask: Maybe) -> Tensor:
        return GATHER(image, coords, mask, None, self.o)

    def forward(self, columns: Tensor) -> Tensor:
        return product(columns, self.weight)

    def to_weight(self, cotangent: Tensor, columns: Tensor) -> Tensor:
        return to_weight(cotangent, columns, self.weight)

    def to_columns(self, cotangent: Tensor, image: Tensor, coords: Tensor) -> Tensor:
        return to_columns(cotangent, self.weight, image, coords)


class _Convolution(_Matmul):
    """The same as a convolution down channels-last columns, which nothing needs to reorder.

    torch's convolutions use the widest vectors on any x86, and its BLAS only on Intel's. On a GPU
    they would round to TF32.
    """

    def __init__(self, weight: Tensor, o: Options, image: Tensor, taps: int) -> None:
        super().__init__(weight, o)
        self.depth = image.shape[1], taps, image.shape[2]
        # (outputs, groups * taps, channels), like the columns of one place
        self.rows = (
            weight.reshape(-1, *image.shape[1:3], taps).transpose(2, 3).flatten(1, 2).contiguous()
        )

    @staticmethod
    def _as_image(rows: Tensor) -> Tensor:
        """(N, P, channels) as (N, channels, P, 1)."""
        return rows.unsqueeze(2).permute(0, 3, 1, 2)

    @cached_property
    def _transposed(self) -> Tensor:
        return self._as_image(self.rows.flatten(1).T[:, None].contiguous())

    def arranged(self, image: Tensor) -> Tensor:
        return laid_out(image, channels_last=True, channel_axis=2)

    def columns(self, image: Tensor, coords: Tensor, mask: Maybe) -> Tensor:
        """(N, groups * taps, P, channels)."""
        columns = GATHER(image, coords, mask, None, self.o._replace(channels_last=True))
        return columns.movedim(2, -1).flatten(1, 2)

    def forward(self, columns: Tensor) -> Tensor:
        return torch.conv2d(columns.movedim(-1, 1), self._as_image(self.rows)).transpose(1, 2)

    def to_weight(self, cotangent: Tensor, columns: Tensor) -> Tensor:
        # With AVX2, a convolution's own gradient takes over three times as long as this product.
        grad = _fold(cotangent) @ columns.transpose(0, 1).flatten(1, 2)
        return grad.unflatten(0, self.depth[:2]).permute(2, 0, 3, 1)

    def to_columns(self, cotangent: Tensor, image: Tensor, coords: Tensor) -> Tensor:
        rows = self._as_image(cotangent[:, 0].mT.contiguous())
        return (
            torch.conv2d(rows, self._transposed).squeeze(3).unflatten(1, self.depth).transpose(2, 3)
        )


def _method(image: Tensor, coords: Tensor, weight: Tensor, o: Options) -> _Matmul:
    floats = weight.is_cpu and weight.dtype == o.dtype == torch.float32
    # The sums over a channels-last image need a vector of channels.
    if floats and len(weight) == 1 and image.shape[2] >= 8:
        return _Convolution(weight, o, image, coords.shape[2])
    return _Matmul(weight, o)


def _chunks(image: Tensor, coords: Tensor, least: int = 0) -> Iterator[tuple[slice, list[Any]]]:
    """Some images, and the index of each chunk of them. A chunk is all, or a run of points."""
    budget = max(_CPU_BUDGET if image.is_cpu else _DEVICE_BUDGET, least)
    depth, count = math.prod(image.shape[1:3]) * coords.shape[2], coords.shape[3]
    items = max(budget // max(depth * count, 1), 1)
    parts = max(math.ceil(depth * count / budget), 1)
    step = 16 * max(math.ceil(count / parts / 16), 1)  # whole vectors
    for item in range(0, len(image), items):
        rows, whole = slice(item, item + items), slice(None)
        yield rows, [(rows, whole, whole, slice(at, at + step)) for at in range(0, count, step)]


def _part(tensor: Maybe, at: Any) -> Maybe:
    return None if tensor is None else tensor[at]


def _add(total: Maybe, part: Tensor) -> Tensor:
    return part if total is None else total.add_(part)


@torch.no_grad()
def forward(
    out: Tensor, image: Tensor, coords: Tensor, mask: Maybe, weight: Tensor, o: Options
) -> None:
    method = _method(image, coords, weight, o)
    for rows, chunks in _chunks(image, coords):
        own = method.arranged(image[rows])
        for at in chunks:
            out[at] = method.forward(method.columns(own, coords[at], _part(mask, at)))


@torch.no_grad()
def backward(outs: Sequence[Tensor], *args: Any) -> None:
    """Writes the wanted gradients of the four operands."""
    image, coords, mask, weight, cotangent, wanted, o = args
    method = _method(image, coords, weight, o)
    summed = None
    # Each chunk gives a gradient for its whole image, which smaller chunks would not repay.
    for rows, chunks in _chunks(image, coords, math.prod(image.shape[1:]) if wanted[0] else 0):
        own, pushed = method.arranged(image[rows]), None
        for at in chunks:
            x, shares, given = coords[at], _part(mask, at), cotangent[at]
            if wanted[3]:
                summed = _add(summed, method.to_weight(given, method.columns(own, x, shares)))
            if not any(wanted[:3]):
                continue
            values = method.to_columns(given, own, x)
            if wanted[0]:
                pushed = _add(pushed, SCATTER(values, x, shares, None, list(own.shape), o))
            if any(wanted[1:3]):
                grads = CONTRACT(own, values, x, shares, None, wanted[1:3], o)
                for out, grad, want in zip(outs[1:3], grads, wanted[1:3], strict=True):
                    if want:
                        out[at] = grad
        if pushed is not None:
            outs[0][rows] = pushed
    if summed is not None:
        outs[3].copy_(summed.reshape(weight.shape))
