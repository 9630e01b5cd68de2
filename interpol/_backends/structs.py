"""The structs of cuda/common, field for field, with the codes and limits that they hold."""

import ctypes
import math
from ctypes import c_double, c_int, c_int64
from typing import Any

import numpy as np
import torch

MAX_DIMS = 8

TYPES = {
    torch.float16: 0,
    torch.bfloat16: 1,
    torch.float32: 2,
    torch.float64: 3,
    torch.bool: 4,
    torch.uint8: 4,
    torch.int8: 5,
    torch.uint16: 6,
    torch.int16: 7,
    torch.uint32: 8,
    torch.int32: 9,
    torch.int64: 10,
    torch.uint64: 10,
}


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Walk(ctypes.Structure):
    _fields_ = fields(c_int64, "ndim") + fields(c_int64 * MAX_DIMS, "size stride")


class Layout(ctypes.Structure):
    _fields_ = fields(Walk, "rows points") + fields(c_int64, "channel component type")


class Axis(ctypes.Structure):
    _fields_ = (
        fields(c_int64, "size stride")
        + fields(c_double, "scale shift low high")
        + fields(c_int, "order bound")
        + fields(c_int64, "component")
    )


class Plan(ctypes.Structure):
    _fields_ = (
        fields(c_int64, "rows channels points samples images label_fill long_sums")
        + fields(c_double, "fill")
        + fields(c_int, "ndim nu source fold round_up normalised reduce real")
        + fields(Layout, "image coords weight values")
        + fields(Walk, "lattice")
        + fields(Axis * MAX_DIMS, "axis")
    )


class Filter(ctypes.Structure):
    _fields_ = (
        fields(c_int64, "outer size inner poles rows real")
        + fields(c_double, "gain")
        + fields(c_double * 3, "feedback")
    )


class Overlap(ctypes.Structure):
    _fields_ = fields(c_int64, "count ndim rotated real") + fields(c_double, "threshold")


class TableAxis(ctypes.Structure):
    _fields_ = (
        fields(c_int64, "size stride outputs values_stride taps readable")
        + fields(c_double, "per phase low high")
        + fields(c_int, "order bound")
    )


class Tables(ctypes.Structure):
    _fields_ = (
        fields(c_int64, "rows images channels ndim tables image_stride channel_stride bin_stride")
        + fields(c_int64, "values_channel_stride pixels bins level levels index_stride")
        + fields(c_int64 * 2, "start_stride step_stride")
        + fields(c_int, "source_type values_type index_type geometry_type real result weights_axis")
        + fields(c_int, "channels_last filter samples fold round_up fixed_point lost")
        + fields(TableAxis * MAX_DIMS, "axis")
    )


def layout_of(struct: Any) -> dict[str, tuple[int, int]]:
    """The offset and size of a struct and of each field, also in the structs within it."""
    found = {struct.__name__: (0, ctypes.sizeof(struct))}
    for name, kind in struct._fields_:
        field = getattr(struct, name)
        found[f"{struct.__name__}.{name}"] = field.offset, field.size
        kind = kind._type_ if issubclass(kind, ctypes.Array) else kind
        found |= layout_of(kind) if issubclass(kind, ctypes.Structure) else {}
    return found


class TooManyAxesError(Exception):
    """The call does not fit the structs, and is left to TorchScript."""


def window(n: int, margin: float, closed: bool, real: torch.dtype) -> tuple[float, float]:
    """The first and last coordinate of type `real` that count."""
    if margin < 0:
        return -math.inf, math.inf
    kind = np.float32 if real == torch.float32 else np.float64
    low, high = kind(-margin), kind(n - 1 + margin)
    if not closed:
        # On a long axis float32 loses the margin, and the last voxel must still count.
        low, high = np.nextafter(low, kind(1)), max(np.nextafter(high, kind(-1)), kind(n - 1))
    return float(low), float(high)
