"""The types of arithmetic and of results, and the conversions between them."""

from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)

# The integers that the kernels read and write as intensities.
LEVELS = (torch.uint8, torch.int8, torch.uint16, torch.int16)


def is_level(dtype: torch.dtype) -> bool:
    return dtype in [torch.uint8, torch.int8, torch.uint16, torch.int16]


def is_float(dtype: torch.dtype) -> bool:
    return dtype in [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def is_half(dtype: torch.dtype) -> bool:
    return dtype == torch.float16 or dtype == torch.bfloat16


def real_dtype(dtypes: list[torch.dtype]) -> torch.dtype:
    """The type of the arithmetic: never narrower than float32."""
    return torch.float64 if torch.float64 in dtypes else torch.float32


def widest(like: Tensor) -> torch.dtype:
    return torch.float32 if like.is_mps else torch.float64


def default_float() -> torch.dtype:
    if torch.jit.is_scripting():
        return torch.empty(0).dtype
    else:
        return torch.get_default_dtype()


def result_dtype(input: Tensor, coords: Tensor) -> torch.dtype:
    """The real type of a result: float32 widens to float64 coordinates, and half stays half."""
    dtype = input.dtype
    if not input.is_floating_point():
        return coords.dtype if coords.is_floating_point() else default_float()
    return torch.float64 if coords.dtype == torch.float64 and not is_half(dtype) else dtype


def uncast(input: Tensor) -> torch.dtype:
    """The input's type, as the primitives would return it: autocast widens half precision."""
    if not is_half(input.dtype) or not (input.is_cpu or input.is_cuda):
        return input.dtype
    if torch.jit.is_scripting():
        widens = torch.is_autocast_cpu_enabled() if input.is_cpu else torch.is_autocast_enabled()
    else:
        widens = torch.is_autocast_enabled(input.device.type)
    return torch.float32 if widens else input.dtype


def float_coords(coords: Tensor) -> Tensor:
    """Integer coordinates in a type that holds them exactly."""
    if coords.is_floating_point():
        return coords
    return coords.to(torch.float32 if coords.element_size() < 4 else widest(coords))


def real_parts(input: Tensor) -> list[Tensor]:
    """A real tensor alone, or the real and the imaginary part of a complex one."""
    return [torch.real(input), torch.imag(input)] if input.is_complex() else [input]


def from_parts(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.complex(parts[0], parts[1])


def integer_range(dtype: torch.dtype) -> tuple[float, float]:
    """The least and the greatest value that float64 holds too. TorchScript has no iinfo."""
    signed = [torch.int8, torch.int16, torch.int32, torch.int64]
    for k, unsigned in enumerate([torch.uint8, torch.uint16, torch.uint32, torch.uint64]):
        if dtype == unsigned or dtype == signed[k]:
            end = 2.0 ** (8 * 2**k - int(dtype != unsigned))
            return 0.0 if dtype == unsigned else -end, end - max(1.0, end / 2.0**53)
    return 0.0, 1.0


def narrowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Real values in another type. Integers are rounded half away from zero, and clamped.

    NaN gives 0. `before_cast` in cuda/common/storage.h is the same rule.
    """
    if is_float(dtype) or not values.is_floating_point():
        return values.to(dtype)
    if dtype == torch.bool:
        return values >= 0.5
    low, high = integer_range(dtype)
    values = values.detach().to(real_dtype([values.dtype]) if is_level(dtype) else widest(values))
    away = values + 0.5 if low == 0 else torch.where(values < 0, values - 0.5, values + 0.5)
    return away.nan_to_num(0.0).clamp(low, high).to(dtype)


def size_tensor(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A size as a tensor, so that arithmetic on it follows a symbolic or traced size."""
    return (torch.zeros([], dtype=torch.int64, device=device) + n).to(dtype)


def constants(values: list[float], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A few numbers as a tensor. A copy to a GPU would wait for it, and break a graph's capture."""
    if device.type == "cpu" or len(values) == 0:
        return torch.tensor(values, dtype=dtype, device=device)
    return torch.stack([torch.full([], value, dtype=dtype, device=device) for value in values])


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    for _ in range(rank - tensor.dim()):
        tensor = tensor.unsqueeze(0)
    return tensor


def laid_out(tensor: Tensor, channels_last: bool, channel_axis: int = 1) -> Tensor:
    """The tensor dense in memory, with its channels first or last. It is copied only if need be."""
    if channels_last:
        return tensor.movedim(channel_axis, -1).contiguous().movedim(-1, channel_axis)
    return tensor.contiguous()


def dense_strides(shape: Any, channels_last: bool = False, channel_axis: int = 1) -> list[int]:
    """The strides that `laid_out` gives."""
    order = list(range(len(shape)))
    if channels_last:
        order.append(order.pop(channel_axis))
    strides: list[Any] = [0] * len(shape)
    step: Any = 1
    for axis in order[::-1]:
        n = shape[axis]
        strides[axis], step = step, step * ((n or 1) if type(n) is int else torch.sym_max(n, 1))
    return strides
