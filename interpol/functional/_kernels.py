"""The tables of interpolate's modes. Coordinates are rounded as torch rounds them, since the
choice of a nearest sample depends on it.
"""

import math

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.taps import tap_weights
from interpol._engine.separable import Table, size_tensor


def _area(j: Tensor, n: Tensor, m: Tensor, taps: int, real: torch.dtype) -> Table:
    first = torch.div(j * n, m, rounding_mode="trunc")
    count = torch.div((j + 1) * n + m - 1, m, rounding_mode="trunc") - first
    steps = torch.arange(taps, device=j.device)
    weight = 1 / count.to(real).unsqueeze(-1).expand(-1, taps)
    return Table(torch.where(steps < count.unsqueeze(-1), first.unsqueeze(-1) + steps, -1), weight)


def _kernel(u: Tensor, mode: str) -> Tensor:
    """Pillow's filters, which torch uses to anti-alias. u is not negative."""
    if mode == "linear":
        return (1 - u).clamp(min=0)
    if mode == "lanczos":
        return torch.where(u < 3, torch.sinc(u) * torch.sinc(u / 3), 0.0)
    near, far = (1.5 * u - 2.5) * u * u + 1, ((2.5 - 0.5 * u) * u - 4) * u + 2
    return torch.where(u < 1, near, torch.where(u < 2, far, 0.0))


def _radius(mode: str) -> int:
    return 1 if mode == "linear" else 2 if mode == "cubic" else 3


def _antialiased(j: Tensor, n: Tensor, scale: Tensor, mode: str, taps: int) -> Table:
    stretch, centre = scale.clamp(min=1), (scale * (j + 0.5)).unsqueeze(-1)
    reach = _radius(mode) * stretch
    i = (centre - reach + 0.5).floor().clamp(min=0) + torch.arange(taps, device=j.device)
    present = i < torch.minimum((centre + reach + 0.5).floor(), n)
    weight = _kernel(((i - centre + 0.5) / stretch).abs(), mode) * present
    total = weight.sum(-1, keepdim=True)
    return Table(torch.where(present, i.long(), -1), weight / torch.where(total == 0, 1.0, total))


def _interpolated(x: Tensor, last: Tensor, mode: str) -> Table:
    x = x.clamp(min=0) if mode == "linear" else x
    first = torch.minimum(x.floor(), last.to(x.dtype))
    t, i = (x - first).clamp(0, 1), first.long()
    if mode == "linear":  # In few passes, since a 1-d table can be as long as the data.
        return Table(torch.stack([i, torch.minimum(i + 1, last)], 1), torch.stack([1 - t, t], 1))
    taps = (i.unsqueeze(-1) + torch.arange(-1, 3, device=x.device)).clamp(min=0)
    return Table(torch.minimum(taps, last), tap_weights(t, codes.KEYS, 0).t())


def _fixed_point(table: Table, merge: bool) -> Table:
    """Torch's weights for uint8: 16-bit integers, with the taps that an edge repeats merged."""
    taps, weight = table
    if merge:
        same = taps.unsqueeze(-1) == taps.unsqueeze(-2)
        repeated = same.tril(-1).any(-1)
        taps = torch.where(repeated, -1, taps)
        weight = (same * weight.unsqueeze(-2)).sum(-1) * ~repeated
    units = 2 ** torch.arange(1, 23, dtype=weight.dtype, device=weight.device)
    unit = 2 ** (weight.max() * units + 0.5 < 32768).sum().to(weight.dtype)
    return Table(taps, ((weight.abs() * unit + 0.5).floor() * weight.sign() / unit).float())


def _real(device: torch.device, rows: int, size: int, mode: str, dtype: torch.dtype) -> torch.dtype:
    """The type of the coordinates."""
    wide = dtype == torch.float64 and "nearest" not in mode
    if torch.jit.is_scripting() or not torch.compiler.is_compiling():
        wide = wide or rows > 1 << 24 or size > 1 << 24  # float32 cannot count that far.
    wide = wide or (_is_fixed(mode, dtype) and device.type != "mps")
    return torch.float64 if wide else torch.float32


def _is_fixed(mode: str, dtype: torch.dtype) -> bool:
    return dtype == torch.uint8 and "nearest" not in mode and mode != "area"


def _scale(n: Tensor, m: Tensor, factor: float, corners: bool, real: torch.dtype) -> Tensor:
    if corners:
        return torch.where(m > 1, (n - 1).to(real) / (m - 1).to(real), 0.0)
    if factor > 0:
        return torch.ones([], dtype=real, device=n.device) * (1 / factor)
    return n.to(real) / m.to(real)


def _positions(j: Tensor, scale: Tensor, mode: str, corners: bool) -> Tensor:
    """Overwrites j, which can be as long as the data. The nearest modes round these down."""
    if corners or mode == "nearest":
        return j.mul_(scale)
    centres = j.add_(0.5).mul_(scale)
    return centres if mode == "nearest-exact" else centres.sub_(0.5)


def axis_points(input: Tensor, rows: int, factor: float, mode: str, corners: bool) -> Tensor:
    """The coordinates that axis_table samples on the last axis, if `rows` is not its size."""
    device, size = input.device, input.shape[-1]
    real = _real(device, rows, size, mode, input.dtype)
    n, m = size_tensor(size, torch.int64, device), size_tensor(rows, torch.int64, device)
    j = torch.arange(rows, dtype=real, device=device)
    x = _positions(j, _scale(n, m, factor, corners, real), mode, corners)
    return x.floor_() if "nearest" in mode else x.clamp_(min=0)


def axis_table(
    device: torch.device,
    rows: int,
    size: int,
    factor: float,
    mode: str,
    corners: bool,
    antialias: bool,
    dtype: torch.dtype,
) -> Table:
    """Resizes `size` samples to `rows`. A factor of 0 stands for rows / size."""
    real = _real(device, rows, size, mode, dtype)
    n, m = size_tensor(size, torch.int64, device), size_tensor(rows, torch.int64, device)
    j = torch.arange(rows, device=device)
    if mode == "area":
        return _area(j, n, m, (size + rows - 2) // rows + 1, real)

    scale = _scale(n, m, factor, corners, real)
    if antialias or mode == "linear":
        scale = torch.where(n == m, 1.0, scale)  # Torch leaves such an axis alone.
    j = j.to(real)
    if "nearest" in mode:
        i = _positions(j, scale, mode, False).long().unsqueeze(-1)
        weight = torch.ones_like(
            i, dtype=torch.float64 if dtype == torch.float64 else torch.float32
        )
        return Table(torch.minimum(i, n - 1), weight)
    if antialias:
        ratio = (
            (size - 1) / max(rows - 1, 1) if corners else 1 / factor if factor > 0 else size / rows
        )
        taps = math.floor(2 * _radius(mode) * max(ratio, 1.0)) + 1
        table = _antialiased(j, n.to(real), scale, mode, taps)
    else:
        table = _interpolated(_positions(j, scale, mode, corners), n - 1, mode)
    table = _fixed_point(table, not antialias) if _is_fixed(mode, dtype) else table
    return Table(table.taps.contiguous(), table.weight.contiguous())
