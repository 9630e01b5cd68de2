"""Checks and normalises the arguments that the public functions share.

It runs eagerly, under torch.compile and in TorchScript. What TorchScript cannot compile stands
under ``not torch.jit.is_scripting()``.
"""

import numbers
import operator
from enum import Enum
from typing import Any, Union

import torch
from torch import Tensor

from interpol._backends import codes
from interpol._backends.options import is_half
from interpol._engine import names

# TorchScript does not read `|` between these. Eager calls also take tuples and enum members.
PerAxis = Union[int, str, list[int], list[str]]  # noqa: UP007
Flag = Union[bool, int]  # noqa: UP007
Number = Union[int, float]  # noqa: UP007

_LOOKUP = {
    argument: {key: code for code, row in enumerate(table) for key in (code, *row.split())}
    for argument, table in [
        ("interpolation", names.ORDERS),
        ("bound", names.BOUNDS),
        ("extrapolate", names.EXTRAPOLATIONS),
    ]
}


def is_list(value: Any) -> bool:
    """Whether an eager argument has several entries. torch.compile cannot ask a symbol."""
    if isinstance(value, (str, int, float)):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _table(argument: str) -> list[str]:
    if argument == "interpolation":
        return list(names.ORDERS)
    return list(names.BOUNDS) if argument == "bound" else list(names.EXTRAPOLATIONS)


def _unknown(argument: str, value: str) -> str:
    table = _table(argument)
    choices = ", ".join([row.split()[0] for row in table])
    return f"{argument} must be 0 to {len(table) - 1} or one of {choices}; got {value}"


def _scripted_code(argument: str, value: str) -> int:
    for code, row in enumerate(_table(argument)):
        if value.lower() in row.split() or value == str(code):
            return code
    raise ValueError(_unknown(argument, value))


def _eager_code(argument: str, value: Any) -> int:
    key = value.value if isinstance(value, Enum) else value
    if isinstance(key, str):
        key = key.lower()
    elif isinstance(key, (numbers.Integral, torch.SymInt)) or getattr(key, "dtype", None) == "?":
        key = operator.index(int(key))
    else:
        key = None
    if key not in _LOOKUP[argument]:
        raise ValueError(_unknown(argument, repr(value)))
    return _LOOKUP[argument][key]


def per_axis(argument: str, value: PerAxis, ndim: int) -> list[int]:
    """One code for each axis. A short list repeats its last entry, and a long one is cut."""
    if not torch.jit.is_scripting():
        if isinstance(value, str) and value in _LOOKUP[argument]:
            return [_LOOKUP[argument][value]] * ndim
        given: Any = value if is_list(value) else [value]
        found = [_eager_code(argument, v) for v in given]
    elif isinstance(value, int):
        found = [_scripted_code(argument, str(value))]
    elif isinstance(value, str):
        found = [_scripted_code(argument, value)]
    elif torch.jit.isinstance(value, list[int]):
        found = [_scripted_code(argument, str(v)) for v in value]
    else:
        found = [_scripted_code(argument, v) for v in value]  # type: ignore[arg-type]
    if len(found) == 0:
        raise ValueError(_unknown(argument, "an empty list"))
    return (found + [found[-1]] * ndim)[:ndim]


def margin_of(extrapolate: Flag) -> float:
    """How far outside the image a point may lie and still count."""
    if isinstance(extrapolate, bool):
        code = int(extrapolate)
    elif torch.jit.is_scripting():
        code = _scripted_code("extrapolate", str(extrapolate))
    else:
        code = _eager_code("extrapolate", extrapolate)
    return 0.05 if code == 0 else codes.NO_WINDOW if code == 1 else 0.55


def as_float(value: Number, argument: str = "fill") -> float:
    if not torch.jit.is_scripting():
        if not isinstance(value, (int, float)) and not hasattr(value, "__float__"):
            raise TypeError(f"{argument} must be a real number, got {value}")
        return float(value)
    # TorchScript must see each member of the union on its own.
    return float(value) if isinstance(value, int) else float(value)  # noqa: RUF034


def as_sizes(name: str, argument: str, shape: Any, ndim: int) -> list[Any]:
    """An eager argument as a list of integers. One alone stands for ndim."""
    sizes = shape if is_list(shape) else [shape] * ndim
    # Symbolic and traced sizes must stay so.
    keep = (int, torch.SymInt, Tensor) if torch.jit.is_tracing() else (int, torch.SymInt)
    if not all(isinstance(n, keep) or hasattr(n, "__index__") for n in sizes):
        raise TypeError(f"{name}: {argument} must hold integers, got {shape!r}")
    return [n if isinstance(n, keep) else operator.index(n) for n in sizes]


def check_shape(name: str, shape: list[int], ndim: int, least: int) -> list[int]:
    """`shape` as a list of ndim sizes, each `least` or more."""
    if not torch.jit.is_scripting():
        shape = as_sizes(name, "shape", shape, ndim)
    if ndim == 0 or len(shape) != ndim or any([n < least for n in shape]):
        raise ValueError(
            f"{name}: shape needs {max(ndim, 1)} sizes of {least} or more, got {shape}"
        )
    return shape


def check_tensor(name: str, argument: str, value: Tensor) -> None:
    if not torch.jit.is_scripting() and not isinstance(value, Tensor):
        raise TypeError(f"{name}: {argument} must be a tensor, got {type(value).__name__}")


def check_tensors(name: str, input: Tensor, argument: str, coords: Tensor) -> None:
    check_tensor(name, argument, coords)
    check_tensor(name, "input", input)
    if input.device != coords.device:
        raise ValueError(
            f"{name}: input is on {input.device} and {argument} on {coords.device}; move one"
        )
    if coords.is_complex():
        raise TypeError(f"{name}: {argument} must be real, got a complex tensor")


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


def float_coords(coords: Tensor) -> Tensor:
    """Integer coordinates in a type that holds them exactly."""
    if coords.is_floating_point():
        return coords
    return coords.to(torch.float32 if coords.element_size() < 4 or coords.is_mps else torch.float64)
