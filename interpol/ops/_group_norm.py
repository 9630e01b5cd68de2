"""Group normalisation that returns its statistics, with the channels first or last."""

import torch
from torch import Tensor, nn

from interpol._core.arguments import check_tensor, check_tensors
from interpol._core.types import real_dtype
from interpol._dispatch.ragged import ragged

# In 2.10 the channels-last backward crashes when only gamma or beta is asked for a gradient.
_OLD_TORCH = torch.__version__ < "2.14"


def _check_options(name: str, channels: int, group: int, epsilon: float, order: str) -> None:
    if order not in ["NCHW", "NHWC"]:
        raise ValueError(f"{name}: order must be 'NCHW' or 'NHWC', got '{order}'")
    if group < 1 or channels % group != 0:
        raise ValueError(f"{name}: {channels} channels do not divide into {group} groups")
    if not epsilon >= 0:
        raise ValueError(f"{name}: epsilon must be 0 or more, got {epsilon}")


def _parameter(x: Tensor, name: str, value: Tensor | None, channels: int) -> Tensor:
    dtype = real_dtype([x.dtype])
    if value is None:
        return x.new_full([channels], 1.0 if name == "gamma" else 0.0, dtype=dtype)
    check_tensors("group_norm", x, name, value)
    if value.dim() != 1 or value.shape[0] != channels:
        raise ValueError(
            f"group_norm: {name} must have shape [{channels}], one value for each channel, "
            f"got {list(value.shape)}"
        )
    return value.to(dtype).contiguous()


def _to_channels(statistic: Tensor, channels: int) -> Tensor:
    """(N, G) to (N, 1, C)."""
    wide = statistic.unsqueeze(-1).expand([-1, -1, channels // statistic.shape[1]])
    return wide.flatten(1).unsqueeze(1)


def _group_mean(rows: Tensor, group: int, dtype: torch.dtype) -> Tensor:
    """(N, S, C) to (N, G), and 0 for an empty group. The long sum runs across whole rows."""
    sums = rows.sum(1, dtype=dtype).unflatten(1, [group, rows.shape[2] // group]).sum(2)
    return sums if rows.numel() == 0 else sums / (rows.shape[1] * rows.shape[2] // group)


def _kernel_serves(rows: Tensor) -> bool:
    """Torch's channels-last kernel is for the CPU, and loses digits over many positions.

    A captured program must serve every size, and every version.
    """
    if torch.jit.is_scripting():
        return False
    else:
        if _OLD_TORCH or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return False
        accurate = rows.shape[1] <= 65536 or rows.dtype == torch.float64
        return rows.is_cpu and rows.numel() > 0 and accurate


def _channels_last(
    rows: Tensor, gamma: Tensor, beta: Tensor, group: int, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """On (N, S, C). See Note [Pivot]."""
    n, size, channels = rows.shape
    pivot = _group_mean(rows.detach(), group, gamma.dtype)
    rows = rows - _to_channels(pivot, channels)
    if _kernel_serves(rows):
        image = rows.contiguous().view([n, size, 1, channels]).permute([0, 3, 1, 2])
        y, mean, inv_std = torch.native_group_norm(
            image, gamma, beta, n, channels, size, group, epsilon
        )
        return y.permute([0, 2, 3, 1]), pivot + mean, inv_std
    mean = _group_mean(rows, group, gamma.dtype)
    variance = _group_mean(rows.square(), group, gamma.dtype) - mean.square()
    inv_std = torch.rsqrt(variance.clamp(min=0) + epsilon)
    scale = gamma * _to_channels(inv_std, channels)
    shift = beta - scale * _to_channels(mean, channels)
    return torch.addcmul(shift, rows, scale), pivot + mean, inv_std


def _channels_first(
    x: Tensor, gamma: Tensor, beta: Tensor, group: int, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """On (N, C, *spatial).

    Note [Pivot]: torch's kernels sum products of the raw values, for the variance with the
    channels last and for the gradients in either layout. In float32, with a mean of 1000 spreads,
    that costs the former all its digits. So they are given the values less a constant near the
    mean, which changes neither the result nor any derivative.
    """
    n, channels = x.shape[:2]
    size = x.numel() // (n * channels)
    groups = x.reshape([n, group, channels // group * size])
    pivot = groups.detach().mean(2, dtype=gamma.dtype)
    rows = (groups - pivot.unsqueeze(2)).contiguous().view(x.shape)
    y, mean, inv_std = torch.native_group_norm(rows, gamma, beta, n, channels, size, group, epsilon)
    return y, pivot + mean, inv_std


@ragged(x="batch")
def group_norm(
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    group: int = 32,
    epsilon: float = 1e-5,
    order: str = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises each sample over each group of channels, and all positions.

    Args:
        x: ``(N, C, *spatial)``, or ``(N, *spatial, C)`` with ``order="NHWC"``.
        gamma, beta: ``(C,)``, the scale and the shift of each channel. None is 1 and 0.
        group: the number of groups, G. Channel c is in group ``c // (C / G)``.
        epsilon: added to the variance, which is the biased one.

    Returns:
        ``Y``, with the shape, dtype and layout of x, then ``mean`` and ``inv_std``, which are
        ``(N, G)`` and at least float32. Gradients flow from ``Y`` only.

    >>> group_norm(torch.tensor([[1.0, 5.0]]), torch.ones(2), torch.zeros(2), 1, 0.0)
    (tensor([[-1.,  1.]]), tensor([[3.]]), tensor([[0.5000]]))
    """
    check_tensor("group_norm", "x", x)
    if x.dim() < 2:
        raise ValueError(f"group_norm: x needs a batch and a channel axis, got {list(x.shape)}")
    if not x.is_floating_point():
        raise TypeError(f"group_norm: x must hold real floats, got {x.dtype}")
    axis = 1 if order == "NCHW" else -1
    channels = x.shape[axis]
    _check_options("group_norm", channels, group, epsilon, order)
    scale, shift = _parameter(x, "gamma", gamma, channels), _parameter(x, "beta", beta, channels)

    # The strides choose the path, whatever the order is called, so neither path transposes.
    first, last = x.movedim(axis, 1), x.movedim(axis, -1)
    if x.numel() > 0 and (first.is_contiguous() or (axis == 1 and not last.is_contiguous())):
        y, mean, inv_std = _channels_first(first, scale, shift, group, epsilon)
        y = y if axis == 1 else y.movedim(1, axis)
    else:
        rows = last.unsqueeze(1).flatten(1, -2)
        y, mean, inv_std = _channels_last(rows, scale, shift, group, epsilon)
        y = y.reshape(last.shape).movedim(-1, axis)
    return y.to(x.dtype), mean.detach(), inv_std.detach()


class GroupNorm(nn.Module):
    """`group_norm` as a layer that returns ``Y``.

    It has the arguments and the state of `torch.nn.GroupNorm`, and ``order``.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        order: str = "NCHW",
    ) -> None:
        super().__init__()
        _check_options("GroupNorm", num_channels, num_groups, eps, order)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, float(eps)
        self.affine, self.order = affine, order
        for name in ("weight", "bias"):
            values = torch.empty(num_channels, device=device, dtype=dtype)
            self.register_parameter(name, nn.Parameter(values) if affine else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.affine:
            nn.init.ones_(self.get_parameter("weight"))
            nn.init.zeros_(self.get_parameter("bias"))

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.weight, self.bias, self.num_groups, self.eps, self.order)[0]  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}, "
            f"order='{self.order}'"
        )
