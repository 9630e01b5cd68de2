"""Deformable convolution in 2-d and 3-d."""

import torch
from torch import Tensor

from interpol._core.arguments import PerAxis
from interpol._core.types import real_dtype
from interpol._dispatch.ragged import ragged
from interpol.ops._utils import BroadcastingList2, Pair, Triple, check_floats, check_maps, sizes
from interpol.primitives.matmul import sample_matmul


def _lattice(shape: list[int], step: list[int], first: list[int], like: Tensor) -> Tensor:
    """(D, points), made on the device."""
    axes = [
        torch.arange(shape[d], device=like.device) * step[d] + first[d] for d in range(len(shape))
    ]
    return torch.stack(torch.meshgrid(axes, indexing="ij")).flatten(1).to(like.dtype)


def _check_shape(name: str, argument: str, tensor: Tensor, wanted: list[int]) -> None:
    if list(tensor.shape) != wanted:
        raise RuntimeError(f"{name}: {argument} must have shape {wanted}, got {list(tensor.shape)}")


def _weight_groups(name: str, input: Tensor, weight: Tensor) -> int:
    if weight.dim() == input.dim() and all([n > 0 for n in weight.shape[2:]]):
        if weight.shape[1] == 0 and input.shape[1] == 0:
            return 1
        if 0 < weight.shape[1] <= input.shape[1] and input.shape[1] % weight.shape[1] == 0:
            groups = input.shape[1] // weight.shape[1]
            if weight.shape[0] % groups == 0:
                return groups
    raise RuntimeError(
        f"{name}: weight must be (outputs, channels / groups, *kernel), with groups dividing "
        f"both, for an input of shape {list(input.shape)}; got shape {list(weight.shape)}"
    )


@ragged(input="batch", offset="batch", mask="batch")
def deform_conv(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: BroadcastingList2[int],
    padding: BroadcastingList2[int],
    dilation: BroadcastingList2[int],
    mask: Tensor | None,
    interpolation: PerAxis,
    ndim: int,
) -> Tensor:
    name = f"deform_conv{ndim}d"
    check_maps(name, "input", input, ndim)
    check_floats(name, input, "offset", offset)
    check_floats(name, input, "weight", weight)
    steps = sizes(name, "stride", stride, ndim, 1)
    pads = sizes(name, "padding", padding, ndim, 0)
    gaps = sizes(name, "dilation", dilation, ndim, 1)
    groups = _weight_groups(name, input, weight)

    batch, channels, outputs = input.shape[0], input.shape[1], weight.shape[0]
    spatial, kernel = list(input.shape[2:]), list(weight.shape[2:])
    out_shape: list[int] = []
    taps, count = 1, 1
    for d in range(ndim):
        out_shape.append((spatial[d] + 2 * pads[d] - gaps[d] * (kernel[d] - 1) - 1) // steps[d] + 1)
        taps, count = taps * kernel[d], count * out_shape[d]
    if any([n < 1 for n in out_shape]):
        raise RuntimeError(
            f"{name}: a kernel of {kernel} with dilation {gaps} does not fit an input of "
            f"{spatial} with padding {pads}"
        )
    fields = offset.shape[1] // (ndim * taps) if offset.dim() > 1 else 0
    if fields == 0 or channels % fields != 0 or offset.shape[1] != fields * ndim * taps:
        raise RuntimeError(
            f"{name}: the shape of the offset tensor at dimension 1 must be {ndim * taps} times "
            f"a divisor of the input's {channels} channels, got shape {list(offset.shape)}"
        )
    _check_shape(name, "offset", offset, [batch, fields * taps * ndim] + out_shape)
    if mask is not None:
        check_floats(name, input, "mask", mask)
        _check_shape(name, "mask", mask, [batch, fields * taps] + out_shape)
        mask = mask.reshape(batch, fields, taps, count)
    if bias is not None:
        check_floats(name, input, "bias", bias)
        _check_shape(name, "bias", bias, [outputs])

    real = real_dtype([input.dtype, offset.dtype, weight.dtype])
    offset = offset.to(real).reshape(batch, fields, taps, ndim, count)
    corners = _lattice(out_shape, steps, [-pad for pad in pads], offset)
    regular = _lattice(kernel, gaps, [0] * ndim, offset).t().unsqueeze(-1) + corners
    out = sample_matmul(
        input.reshape([batch, fields, channels // fields] + spatial),
        (regular + offset).transpose(3, 4),
        weight.reshape(groups, outputs // groups, weight.shape[1] * taps),
        weight=mask,
        interpolation=interpolation,
        as_conv2d=kernel + steps + pads + gaps if ndim == 2 else None,
    ).reshape([batch, outputs] + out_shape)
    if bias is not None:
        out = out + bias.reshape([outputs] + [1] * ndim)
    return out.to(input.dtype)


@ragged(input="batch", offset="batch", mask="batch")
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mask: Tensor | None = None,
    interpolation: PerAxis = "linear",
) -> Tensor:
    """A convolution whose taps are moved by learnt offsets, and scaled by a mask.

    Args:
        input: ``(N, C, H, W)``, read as zero beyond its edges.
        offset: ``(N, G * kh * kw * 2, Ho, Wo)``: (dy, dx) in pixels for each tap of G groups.
        weight, bias, stride, padding, dilation: as for ``conv2d``. Shapes give the groups.
        mask: ``(N, G * kh * kw, Ho, Wo)``, applied as it is.
        interpolation: the order of the B-spline, with no prefilter.

    Returns:
        ``(N, outputs, Ho, Wo)`` in the input's dtype.

    >>> image, right = torch.tensor([[[[10.0, 30.0]]]]), torch.tensor([0.0, 0.5])
    >>> deform_conv2d(image, right.view(1, 2, 1, 1).expand(1, 2, 1, 2), torch.ones(1, 1, 1, 1))
    tensor([[[[20., 15.]]]])
    """
    return deform_conv(
        input, offset, weight, bias, stride, padding, dilation, mask, interpolation, 2
    )


@ragged(input="batch", offset="batch", mask="batch")
def deform_conv3d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Triple = (1, 1, 1),
    padding: Triple = (0, 0, 0),
    dilation: Triple = (1, 1, 1),
    mask: Tensor | None = None,
    interpolation: PerAxis = "linear",
) -> Tensor:
    """`deform_conv2d` for an input ``(N, C, D, H, W)``. Each tap's offset is (dz, dy, dx)."""
    return deform_conv(
        input, offset, weight, bias, stride, padding, dilation, mask, interpolation, 3
    )
