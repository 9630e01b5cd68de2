"""The correlation of two images in small windows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from interpol.primitives.tables import apply_tables


def tiny(like: Tensor) -> float:
    """A divisor for 0 / 0, whose square still fits."""
    return float(torch.finfo(like.dtype).tiny) ** 0.25


def _table(size: int, window: int, stride: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The taps and weights of means over windows, which are cut at the edge."""
    centres = torch.arange((size - 1) % stride // 2, size, stride, device=like.device)
    taps = centres[:, None] + torch.arange(-(window // 2), window // 2 + 1, device=like.device)
    inside = (taps >= 0) & (taps < size)
    return taps.where(inside, -1), inside.to(like.dtype) / inside.sum(1, keepdim=True)


class Windows:
    """Does the work on a fixed image ``(N, C, *spatial)`` and its mask once.

    `eps` is added to the variances of the warped image and of the fixed one.
    """

    def __init__(
        self,
        fixed: Tensor,
        mask: Tensor | None,
        widths: Sequence[int],
        strides: Sequence[int],
        eps: tuple[float, float],
    ) -> None:
        self.fixed, self.mask, self.widths, self._eps = fixed, mask, widths, eps[0]
        tables = [_table(*a, fixed) for a in zip(fixed.shape[2:], widths, strides, strict=False)]
        self._taps, self._weights = [t for t, _ in tables], [w for _, w in tables]
        count = None if mask is None else apply_tables(mask, self._taps, self._weights)
        self._scale = 1.0 if count is None else 1 / count.clamp(min=tiny(count))
        self._centre, square = self._means(fixed, fixed)
        spread = _variance(square, self._centre, eps[1])
        count = torch.ones_like(spread) if count is None else count.expand_as(spread)
        #: Each window's share of a mean over all of them.
        self.shares = count / count.sum().clamp(min=tiny(count))
        #: From 0 for a flat window of the fixed image to 1.
        self.texture = 1 - eps[1] / spread
        self._spread = spread

    def _means(self, image: Tensor, *factors: Tensor) -> Sequence[Tensor]:
        """Of the image, and of its product with each factor."""
        image = image if self.mask is None else image * self.mask
        stack = torch.stack([image, *(image * factor for factor in factors)])
        return (apply_tables(stack, self._taps, self._weights) * self._scale).unbind()

    def _regress(self, warped: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The warped image's mean, the slope of fixed on warped, and the squared correlation."""
        centre, product, square = self._means(warped, self.fixed, warped)
        covariance = torch.addcmul(product, centre, self._centre, value=-1)
        slope = covariance / _variance(square, centre, self._eps)
        return centre, slope, slope * covariance / self._spread

    def squared(self, warped: Tensor) -> Tensor:
        """Each window's squared correlation."""
        return self._regress(warped)[2]

    def loss(self, warped: Tensor) -> Tensor:
        return 1 - (self.squared(warped) * self.shares).sum()

    def quick_loss(self, warped: Tensor) -> Tensor:
        """`loss` in half the time, with a first derivative in the warped image only."""
        return _QuickLoss.apply(warped, self)


def _variance(square: Tensor, centre: Tensor, eps: float) -> Tensor:
    # Rounding leaves a flat window a variance in proportion to its values.
    floor = 16 * torch.finfo(square.dtype).eps
    return torch.addcmul(square * (1 + floor), centre, centre, value=-1) + eps


class _QuickLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, warped: Tensor, windows: Windows) -> Tensor:
        centre, slope, squared = windows._regress(warped)
        ctx.windows = windows
        ctx.save_for_backward(warped, centre, slope)
        return 1 - (squared * windows.shares).sum()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        # Each window pulls on a voxel in proportion to the voxel's residual from its regression.
        (warped, centre, slope), w = ctx.saved_tensors, ctx.windows
        pull = slope * w.shares / w._spread * (2 * cotangent * w._scale)
        terms = torch.stack([w._centre - slope * centre, torch.ones_like(slope), slope]) * pull
        shape = list(warped.shape[2:])
        offset, on_fixed, on_warped = apply_tables(terms, w._taps, w._weights, adjoint_shape=shape)
        gradient = offset.addcmul(on_fixed, w.fixed, value=-1).addcmul_(on_warped, warped)
        return gradient if w.mask is None else gradient.mul_(w.mask), None
