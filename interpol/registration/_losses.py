"""How unlike two images are."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from interpol.api import grid_push
from interpol.registration._windows import Windows, tiny

Bound = Callable[[Tensor], Tensor]


class Loss(nn.Module):
    def forward(self, warped: Tensor, fixed: Tensor, mask: Tensor | None = None) -> Tensor:
        """A scalar, from two images ``(N, C, *spatial)`` and weights that broadcast to them."""
        name = type(self).__name__
        if warped.shape != fixed.shape or fixed.dim() < 3 or not fixed.numel():
            raise ValueError(
                f"{name}: the images must have one non-empty shape (N, C, *spatial), "
                f"got {list(warped.shape)} and {list(fixed.shape)}"
            )
        real = torch.float64 if torch.float64 in (warped.dtype, fixed.dtype) else torch.float32
        warped, fixed = warped.to(real), fixed.to(real)
        if mask is not None:
            sizes = zip(mask.shape[::-1], fixed.shape[::-1], strict=False)
            if mask.dim() > fixed.dim() or any(m not in (1, n) for m, n in sizes):
                raise ValueError(
                    f"{name}: mask must broadcast to {list(fixed.shape)}, got {list(mask.shape)}"
                )
            # A weight of 0 alone would let a NaN through.
            mask = mask.to(real).expand_as(fixed)
            warped, fixed = warped.where(mask != 0, 0), fixed.where(mask != 0, 0)
        return self._against(fixed, mask)(warped)

    def _against(self, fixed: Tensor, mask: Tensor | None) -> Bound:
        """The loss as a function of the warped image, with the rest of the work done once."""
        raise NotImplementedError


class MeanSquaredError(Loss):
    """For images with the same intensities. Called as ``loss(warped, fixed, mask=None)``."""

    def _against(self, fixed: Tensor, mask: Tensor | None) -> Bound:
        if mask is None:
            return lambda warped: nn.functional.mse_loss(warped, fixed)
        shares = mask / mask.sum().clamp(min=tiny(mask))
        return lambda warped: ((warped - fixed).square() * shares).sum()


class LocalCorrelation(Loss):
    """One minus the mean squared correlation in small windows.

    It ignores a smooth change of gain and offset, and the sign of the contrast. Called as
    ``loss(warped, fixed, mask=None)``.

    Args:
        window: the window's width in voxels, odd; one, or one for each axis.
        stride: the step between windows; one, or one for each axis.
        eps: added to each variance; one, or the warped image's and the fixed image's. The
            default suits intensities of about 0 to 1.
    """

    def __init__(
        self,
        window: int | Sequence[int] = 9,
        stride: int | Sequence[int] = 1,
        eps: float | tuple[float, float] = 1e-5,
    ) -> None:
        super().__init__()
        self.window = [window] if isinstance(window, int) else list(window)
        self.stride = [stride] if isinstance(stride, int) else list(stride)
        self.eps = (eps, eps) if isinstance(eps, int | float) else eps
        if (
            any(n % 2 == 0 for n in self.window)
            or not min(*self.window, *self.stride, *self.eps) > 0
        ):
            raise ValueError(
                "LocalCorrelation: window must be odd, and stride and eps positive, "
                f"got {window}, {stride} and {eps}"
            )

    def extra_repr(self) -> str:
        return f"window={self.window}, stride={self.stride}, eps={self.eps}"

    def _against(self, fixed: Tensor, mask: Tensor | None) -> Bound:
        widths, strides = ((v + v[-1:] * fixed.dim()) for v in (self.window, self.stride))
        return Windows(fixed, mask, widths, strides, self.eps).loss


def _entropy(p: Tensor) -> Tensor:
    return -(p * (p + 1e-10).log()).flatten(1).sum(1)


class MutualInformation(Loss):
    """Minus the mutual information, in nats, for images of different contrast.

    The joint histogram is a cubic B-spline push. Each item and channel has its own. Called as
    ``loss(warped, fixed, mask=None)``.

    Args:
        bins: along each side of the histogram.
        range: the intensities that the bins span. By default each image's least and greatest.
    """

    def __init__(self, bins: int = 32, range: tuple[float, float] | None = None) -> None:
        super().__init__()
        if bins < 5 or (range is not None and not -math.inf < range[0] < range[1] < math.inf):
            raise ValueError(
                f"MutualInformation: needs 5 bins or more and a rising range, got {bins}, {range}"
            )
        self.bins, self.range = bins, range

    def extra_repr(self) -> str:
        return f"bins={self.bins}, range={self.range}"

    def _positions(self, image: Tensor, weight: Tensor) -> Tensor:
        """In bins, (N C, P), with room at both ends for the spline."""
        values, span = image.flatten(0, 1).flatten(1), self.bins - 3
        if self.range is not None:
            low, high = self.range
            return (values.clamp(low, high) - low) * (span / (high - low)) + 1
        counted, far = weight != 0, torch.finfo(values.dtype).max / 4
        least = values.where(counted, far).amin(1, keepdim=True)
        extent = values.where(counted, -far).amax(1, keepdim=True) - least
        return (values - least).where(counted, 0) * (span / extent.where(extent > 0, 1)) + 1

    def _against(self, fixed: Tensor, mask: Tensor | None) -> Bound:
        weight = (torch.ones_like(fixed) if mask is None else mask).flatten(0, 1).flatten(1)
        # A histogram for each run of voxels: one float32 bin cannot count millions of them.
        length = min(4 * self.bins**2, weight.shape[1])

        def runs(values: Tensor) -> Tensor:
            padded = nn.functional.pad(values, (0, -values.shape[1] % length))
            return padded.unflatten(1, (-1, 1, length))

        rows, shares = runs(self._positions(fixed, weight)), runs(weight)[:, :, None]

        def loss(warped: Tensor) -> Tensor:
            points = torch.stack([rows, runs(self._positions(warped, weight))], -1)
            counts = grid_push(shares, points, [self.bins] * 2, 3, "zero", True)
            joint = counts.sum((1, 2))
            joint = joint / joint.sum((1, 2), keepdim=True).clamp(min=tiny(fixed))
            return (_entropy(joint) - _entropy(joint.sum(1)) - _entropy(joint.sum(2))).mean()

        return loss
