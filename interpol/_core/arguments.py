"""Checks and normalises the arguments that the public functions share.

It runs eagerly, under torch.compile and in TorchScript. What TorchScript cannot compile stands
under ``not torch.jit.is_scripting()``.
"""

import numbers
import operator
from enum import Enum
from typing import Any, Union, no_type_check

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.types import integer_range, is_float

# TorchScript does not read `|` between these. Eager calls also take tuples and enum members.
PerAxis = Union[int, str, list[int], list[str]]  # noqa: UP007
Flag = Union[bool, int]  # noqa: UP007
Number = Union[int, float]  # noqa: UP007
Factor = Union[int, float, list[int], list[float], None]  # noqa: UP007
Shape = Union[int, list[int], None]  # noqa: UP007
Anchor = Union[str, list[str]]  # noqa: UP007


def is_list(value: Any) -> bool:
    """Whether an eager argument has several entries. torch.compile cannot ask a symbol."""
    if isinstance(value, (str, int, float)):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _names(argument: str, more: int) -> list[str]:
    """The names that an argument takes, by code. Some callers take `more` than the usual ones."""
    if argument == "interpolation":
        return list(codes.ORDERS)[: codes.KEYS + more]
    if argument == "bound":
        return list(codes.BOUNDS)[: codes.CUT + more]
    if argument == "extrapolate" or argument == "units":
        return list(codes.UNITS) if argument == "units" else list(codes.EXTRAPOLATIONS)
    if argument == "fold" or argument == "ties":
        return list(codes.FOLDS) if argument == "fold" else list(codes.TIES)
    return list(codes.FILTERS) if argument == "filter" else list(codes.ANCHORS)


# For eager calls: each argument's names and codes, to the code.
_LOOKUP = {
    (argument, more): {
        key: code for code, row in enumerate(_names(argument, more)) for key in (code, *row.split())
    }
    for argument in (
        "interpolation",
        "bound",
        "extrapolate",
        "units",
        "fold",
        "ties",
        "filter",
        "anchor",
    )
    for more in range(4)
}


def _unknown(argument: str, value: str, more: int) -> str:
    table = _names(argument, more)
    choices = ", ".join([row.split()[0] for row in table])
    return f"{argument} must be 0 to {len(table) - 1} or one of {choices}; got {value}"


def _eager_code(argument: str, value: Any, more: int) -> int:
    key = value.value if isinstance(value, Enum) else value
    if isinstance(key, str):
        key = key.lower()
    elif isinstance(key, (numbers.Integral, torch.SymInt)) or getattr(key, "dtype", None) == "?":
        key = operator.index(int(key))
    else:
        key = None
    if key not in _LOOKUP[argument, more]:
        raise ValueError(_unknown(argument, repr(value), more))
    return _LOOKUP[argument, more][key]


def code_of(argument: str, value: str, more: int = 0) -> int:
    """The code of one name."""
    if torch.jit.is_scripting():
        for code, row in enumerate(_names(argument, more)):
            if value.lower() in row.split() or value == str(code):
                return code
        raise ValueError(_unknown(argument, value, more))
    else:
        if type(value) in (str, int) and value in _LOOKUP[argument, more]:
            return _LOOKUP[argument, more][value]
        return _eager_code(argument, value, more)


def per_axis(argument: str, value: PerAxis, ndim: int, more: int = 0) -> list[int]:
    """One code for each axis. A short list repeats its last entry, and a long one is cut."""
    if not torch.jit.is_scripting():
        given: Any = value if is_list(value) else [value]
        found = [code_of(argument, v, more) for v in given]
    elif isinstance(value, int):
        found = [code_of(argument, str(value), more)]
    elif isinstance(value, str):
        found = [code_of(argument, value, more)]
    elif torch.jit.isinstance(value, list[int]):
        found = [code_of(argument, str(v), more) for v in value]
    else:
        found = [code_of(argument, v, more) for v in value]  # type: ignore[arg-type]
    if len(found) == 0:
        raise ValueError(_unknown(argument, "an empty list", more))
    return (found + [found[-1]] * ndim)[:ndim]


def _listed(value: Any) -> tuple[list[Any], int]:
    """The entries, and how many axes they claim: none for a scalar."""
    return (list(value), len(value)) if is_list(value) else ([] if value is None else [value], 0)


@no_type_check
def _scripted_factors(factor: Union[int, float, list[int], list[float]]) -> tuple[list[float], int]:  # noqa: UP007
    if isinstance(factor, int):
        return [float(factor)], 0
    elif isinstance(factor, float):
        return [factor], 0
    elif torch.jit.isinstance(factor, list[int]):
        return [float(f) for f in factor], len(factor)
    else:
        return factor, len(factor)


def factors_of(factor: Factor, argument: str = "factor") -> tuple[list[float], int]:
    if not torch.jit.is_scripting():
        values, claimed = _listed(factor)
        return [as_float(f, argument) for f in values], claimed
    elif factor is None:
        return torch.jit.annotate(list[float], []), 0
    else:
        return _scripted_factors(factor)


def sizes_of(shape: Shape) -> tuple[list[int], int]:
    if not torch.jit.is_scripting():
        return _listed(shape)
    elif shape is None:
        return torch.jit.annotate(list[int], []), 0
    elif isinstance(shape, int):
        return [shape], 0
    else:
        return shape, len(shape)


def anchors_of(anchor: Anchor) -> tuple[list[str], int]:
    if not torch.jit.is_scripting():
        return _listed(anchor)
    elif isinstance(anchor, str):
        return [anchor], 0
    else:
        return anchor, len(anchor)


def margin_of(extrapolate: Flag) -> float:
    """How far outside the image a point may lie and still count."""
    if isinstance(extrapolate, bool):
        code = int(extrapolate)
    elif torch.jit.is_scripting():
        code = code_of("extrapolate", str(extrapolate))
    else:
        code = _eager_code("extrapolate", extrapolate, 0)
    return 0.05 if code == 0 else codes.NO_WINDOW if code == 1 else 0.55


def as_float(value: Number, argument: str = "fill") -> float:
    if not torch.jit.is_scripting():
        if not isinstance(value, (int, float)) and not hasattr(value, "__float__"):
            raise TypeError(f"{argument} must be a real number, got {value}")
        return float(value)
    # TorchScript must see each member of the union on its own.
    return float(value) if isinstance(value, int) else float(value)  # noqa: RUF034


def _rounds(number: Number, value: float) -> bool:
    """Whether `number` is an integer that its float, `value`, does not equal."""
    if not torch.jit.is_scripting():
        return isinstance(number, numbers.Integral) and int(value) != int(number)
    return int(value) != number if isinstance(number, int) else False


def fill_of(fill: Number, dtype: torch.dtype) -> float:
    """The fill as the operators hold it. An integer result gets it exactly, or not at all."""
    value = as_float(fill)
    if dtype in [torch.int64, torch.uint64] and _rounds(fill, value):
        raise ValueError(f"fill must be a whole number that float64 holds exactly, got {fill}")
    if not is_float(dtype):
        low, high = integer_range(dtype)
        high = min(high, integer_range(torch.int64)[1])  # The kernels take it as an int64.
        if not (low <= value <= high and value % 1 == 0):
            raise ValueError(
                f"fill must be a whole number from {int(low)} to {int(high)}, got {fill}"
            )
    return value + 0.0  # Never -0.0, which a cache of plans would take for 0.0.


def as_sizes(name: str, argument: str, shape: Any, ndim: int) -> list[Any]:
    """An eager argument as a list of integers. One alone stands for ndim."""
    sizes = shape if type(shape) is list or is_list(shape) else [shape] * ndim
    if all([type(n) is int for n in sizes]):
        return list(sizes)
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
    if value.is_quantized:
        raise TypeError(f"{name}: {argument} is a quantised tensor; call its dequantize() first")


def check_tensors(name: str, input: Tensor, argument: str, coords: Tensor) -> None:
    check_tensor(name, argument, coords)
    check_tensor(name, "input", input)
    if input.device != coords.device:
        raise ValueError(
            f"{name}: input is on {input.device} and {argument} on {coords.device}; move one"
        )
    if coords.is_complex():
        raise TypeError(f"{name}: {argument} must be real, got a complex tensor")
