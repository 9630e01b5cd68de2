"""Sums that do not depend on the order of threads. See Note [Fixed point] in cuda/device/sums.h."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from interpol._backends.cuda.launcher import Launcher
from interpol._backends.cuda.sources import C_TYPES, Kernel
from interpol._backends.structs import TYPES, fields

_SIGNIFICAND = {torch.float32: 24, torch.float64: 53}


class SettleParams(ctypes.Structure):
    _fields_ = (
        fields(ctypes.c_void_p, "target sums")
        + fields(ctypes.c_int64, "count")
        + fields(ctypes.c_int, "bits")
    )


class FixedPoint(NamedTuple):
    bits: int
    limbs: int


def fixed_point(terms: int, real: torch.dtype) -> FixedPoint:
    """A format that holds so many terms an element, each to two bits more than `real` would."""
    bits = 62 - terms.bit_length()
    return FixedPoint(bits, -(-(_SIGNIFICAND[real] + 2) // bits))


def add_in_fixed_point(
    launcher: Launcher, form: FixedPoint, target: Tensor, add: Callable[[Tensor, bool], None]
) -> None:
    """Sums into a zeroed, contiguous target. `add(sums, measuring)` launches one pass."""
    count = target.numel()
    sums = target.new_zeros(count * form.limbs, dtype=torch.int64)
    add(sums, True)
    add(sums, False)
    kernel = Kernel("settle.cu", "settle", (C_TYPES[TYPES[target.dtype]], form.limbs), SettleParams)
    params = SettleParams(count=count, bits=form.bits)
    launcher.launch(kernel, count, params, target=target, sums=sums)
