"""Deformable convolution in 2-d and 3-d, at torchvision's import path."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from interpol._core.arguments import PerAxis
from interpol.ops._utils import BroadcastingList2, sizes
from interpol.ops.deformable.conv import deform_conv, deform_conv2d, deform_conv3d

__all__ = ["DeformConv2d", "DeformConv3d", "deform_conv2d", "deform_conv3d"]


class _DeformConv(nn.Module):
    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: BroadcastingList2[int],
        stride: BroadcastingList2[int] = 1,
        padding: BroadcastingList2[int] = 0,
        dilation: BroadcastingList2[int] = 1,
        groups: int = 1,
        bias: bool = True,
        interpolation: PerAxis = "linear",
    ) -> None:
        super().__init__()
        name, ndim = type(self).__name__, self._axes
        for argument, count in ("in_channels", in_channels), ("out_channels", out_channels):
            if groups < 1 or count % groups:
                raise ValueError(
                    f"{name}: {argument} must be divisible by groups, got {count} and {groups}"
                )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = tuple(sizes(name, "kernel_size", kernel_size, ndim, 1))
        self.stride = tuple(sizes(name, "stride", stride, ndim, 1))
        self.padding = tuple(sizes(name, "padding", padding, ndim, 0))
        self.dilation = tuple(sizes(name, "dilation", dilation, ndim, 1))
        self.interpolation = interpolation
        shape = out_channels, in_channels // groups, *self.kernel_size
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws what ``nn.Conv2d`` would from the same random state."""
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            limit = 1 / math.sqrt(max(math.prod(self.weight.shape[1:]), 1))
            nn.init.uniform_(self.bias, -limit, limit)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv(
            input,
            offset,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.dilation,
            mask,
            self.interpolation,
            len(self.stride),
        )

    def extra_repr(self) -> str:
        optional = [
            (f"padding={self.padding}", any(self.padding)),
            (f"dilation={self.dilation}", set(self.dilation) != {1}),
            (f"groups={self.groups}", self.groups != 1),
            ("bias=False", self.bias is None),
            (f"interpolation={self.interpolation}", self.interpolation != "linear"),
        ]
        always = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return ", ".join([always, f"stride={self.stride}", *(text for text, on in optional if on)])


class DeformConv2d(_DeformConv):
    """`deform_conv2d` with its own weight and bias, called as ``(input, offset, mask=None)``."""

    _axes = 2


class DeformConv3d(_DeformConv):
    """`deform_conv3d` with its own weight and bias, called as ``(input, offset, mask=None)``."""

    _axes = 3
