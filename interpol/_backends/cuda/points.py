"""Chooses the specialisation and the geometry of a Points kernel. See cuda/device/spec.h."""

import ctypes
import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from interpol._backends.cuda.launcher import BUSY, WARP, Launcher, index_type
from interpol._backends.cuda.sources import C_TYPES, Kernel, number_type, template
from interpol._backends.cuda.sums import FixedPoint, add_in_fixed_point, fixed_point
from interpol._backends.points import Call
from interpol._backends.structs import MAX_DIMS, TYPES, Axis, Layout, Plan, Walk, fields
from interpol._core import codes
from interpol._core.taps import degree_of

_BUFFERS = (
    "image",
    "coords",
    "weight",
    "offsets",
    "values",
    "grad_coords",
    "grad_weight",
    "grad_image",
)
_ITEM_BYTES = {code: dtype.itemsize for dtype, code in TYPES.items()}
_WIDEST_LOAD = 16

# Channels that repay a thread for finding a point's weights again.
_CHANNELS_A_THREAD = 8


class NarrowAxis(ctypes.Structure):
    _fields_ = fields(ctypes.c_float, "scale shift low high inner_low inner_high")


class PointsParams(ctypes.Structure):
    _fields_ = (
        fields(Plan, "plan")
        + fields(NarrowAxis * MAX_DIMS, "narrow")
        + fields(ctypes.c_void_p, " ".join((*_BUFFERS, "sums")))
        + fields(ctypes.c_int, "parts bits measuring levels run")
        + fields(ctypes.c_int64, "positions")
        + fields(ctypes.c_float, "scale_growth shift_growth fill")
    )


class _Variant(NamedTuple):
    """What the plan does not say of a call."""

    weighted: bool
    rows: int  # of the index, or of a pyramid's table; 0 for none
    alignment: int  # in bytes, of each row of the tensor whose channels are loaded together
    grad_coords: bool
    grad_weight: bool
    grad_image: bool
    deterministic: bool


class _Launch(NamedTuple):
    kernel: Kernel
    threads: int
    params: PointsParams
    fixed: FixedPoint | None


def _strides(walk: Walk) -> list[int]:
    return [walk.stride[d] for d in range(walk.ndim) if walk.size[d] > 1]


def _width(name: str, call: Call, plan: Plan, v: _Variant) -> int:
    """How many adjacent channels one load takes: of the values in a scatter, else of the image."""
    layout: Layout = plan.values if name == "scatter" else plan.image
    if name == "vote" or layout.channel != 1:
        return 1
    strides = [*_strides(layout.rows), *_strides(layout.points), layout.component]
    if name != "scatter":
        strides += [a.stride for a in plan.axis[: plan.ndim] if a.size > 1 or call.options.pyramid]
    # Each derivative takes registers for every channel of the load.
    most = (8, 4, 2)[min(plan.nu + v.grad_coords, 2)]
    return math.gcd(most, v.alignment // _ITEM_BYTES[layout.type], plan.channels, *strides)


def _lanes(name: str, channels: int, width: int) -> int:
    """How many threads share a point, so that together they read whole sectors of memory."""
    # More would break up the runs that a warp writes, which lie along the points.
    most = 1 if width == 1 else 2 if name == "scatter" else 4
    return next(n for n in (4, 2, 1) if n == 1 or n <= min(most, channels // _CHANNELS_A_THREAD))


def _spec(name: str, call: Call, plan: Plan, v: _Variant, width: int, lanes: int) -> str:
    axes = plan.axis[: plan.ndim]
    read = [plan.image, plan.coords, *[plan.weight] * v.weighted]
    read += [plan.values] * (name in ("scatter", "contract"))
    flat = all(layout.rows.ndim == layout.points.ndim == 1 for layout in read)
    filled = name in ("gather", "contract") and plan.fill != 0 and codes.ZERO in call.options.bound
    summed = name == "gather" and plan.reduce
    last = name == "gather" and plan.channels > 1 and plan.values.channel == 1
    pyramid = call.options.pyramid
    # In the order of Feature in spec.h.
    features = (
        v.weighted,
        summed,
        filled,
        flat,
        last,
        pyramid,
        v.rows and not pyramid,
        plan.normalised,
    )
    stored = C_TYPES.__getitem__ if name == "vote" else number_type
    return template(
        "Spec",
        C_TYPES[plan.real],
        index_type(call.span),
        stored(plan.image.type),
        C_TYPES[plan.coords.type],
        C_TYPES[plan.weight.type if v.weighted else plan.real],
        stored(plan.values.type),
        plan.ndim,
        hex(sum(axis.order << 4 * d for d, axis in enumerate(axes))),
        plan.nu,
        plan.source,
        plan.lattice.ndim,
        plan.fold,
        sum(bool(has) << bit for bit, has in enumerate(features)),
        width,
        lanes,
    )


def _most_terms(plan: Plan, indexed: bool) -> int:
    """How many terms a scatter can add to one element."""
    rows = plan.rows if indexed else plan.rows // plan.images
    # Every bound but `zero` may fold all of an axis's taps onto one sample.
    folding = [axis.order for axis in plan.axis[: plan.ndim] if axis.bound != codes.ZERO]
    taps = math.prod(4 if order == codes.KEYS else order + 1 for order in folding)
    return int(rows * plan.points * taps * plan.ndim**plan.nu)


def _narrow(axis: Axis, fold: int) -> NarrowAxis:
    """The interior is that of `set_interior` in cuda/common/point.h."""
    degree = degree_of(axis.order)
    reach = (degree - 1) / 2 if degree > 0 or fold == codes.NO_FOLD else 0
    low = max(reach, axis.low)
    high = min(axis.size - 1 - reach, axis.high) if axis.size < 1 << 22 else low
    return NarrowAxis(axis.scale, axis.shift, axis.low, axis.high, low, high)


def _params(call: Call, plan: Plan, v: _Variant) -> PointsParams:
    narrow = tuple(_narrow(axis, plan.fold) for axis in plan.axis)
    params = PointsParams(plan, narrow, parts=1, fill=plan.fill)
    if call.options.pyramid:
        params.levels, params.run = v.rows, call.shapes.points[-1] // v.rows
        params.positions = call.shapes.spatial[0]
        growth = (0, 0), (0.5, 0), (0.5, 0), (1, -1)  # By the code of the units.
        params.scale_growth, params.shift_growth = growth[call.options.units]
    return params


@functools.lru_cache(maxsize=1024)
def _prepare(name: str, call: Call, v: _Variant) -> _Launch:
    plan = call.plan
    assert plan is not None
    params = _params(call, plan, v)
    width = _width(name, call, plan, v)
    lanes = _lanes(name, plan.channels, width)
    entry, fixed = name, None
    arguments: list[str | int] = [_spec(name, call, plan, v, width, lanes)]
    threads = plan.rows * (plan.points // plan.samples if name == "gather" else plan.points) * lanes

    if name == "contract" and plan.source >= codes.MATRIX and v.grad_coords:
        entry = "contract_matrix"
        arguments += [v.grad_weight, v.grad_image]
        params.parts = -(-min(threads, BUSY) // (plan.rows * WARP))
        threads = plan.rows * params.parts * WARP
    elif name == "contract":
        arguments += [v.grad_coords, v.grad_weight, v.grad_image]
    else:
        # Few points with many channels are split by channel too.
        params.parts = max(min(BUSY // threads, plan.channels // (lanes * _CHANNELS_A_THREAD)), 1)
        threads *= params.parts
    if name == "scatter":
        fixed = fixed_point(_most_terms(plan, v.rows > 0), call.real) if v.deterministic else None
        params.bits, limbs = fixed or (0, 0)
        arguments.append(limbs)
    return _Launch(
        Kernel(f"{name}.cu", entry, tuple(arguments), PointsParams), threads, params, fixed
    )


def _alignment(tensor: Tensor, lookup: int) -> int:
    """Of the tensor's start, wherever an index into its first `lookup` axes puts it."""
    if lookup == 0:
        return math.gcd(_WIDEST_LOAD, tensor.data_ptr())
    steps = [tensor.stride(d) * tensor.itemsize for d in range(lookup) if tensor.size(d) > 1]
    return math.gcd(_WIDEST_LOAD, tensor.data_ptr(), *steps)


def run(launcher: Launcher, name: str, call: Call, *buffers: Tensor | None) -> None:
    t = {key: tensor for key, tensor in zip(_BUFFERS, buffers, strict=False) if tensor is not None}
    scatters, indexed = name == "scatter", "offsets" in t
    lookup = len(call.shapes.images) if indexed and not scatters else 0
    # Sums in fixed point are exact, however long.
    exact = scatters and (torch.are_deterministic_algorithms_enabled() or call.plan.long_sums)  # type: ignore[union-attr]
    variant = _Variant(
        "weight" in t,
        t["offsets"].shape[0] if indexed else 0,
        _alignment(t["values" if scatters else "image"], lookup),
        "grad_coords" in t,
        "grad_weight" in t,
        "grad_image" in t,
        bool(exact),
    )
    kernel, threads, params, fixed = _prepare(name, call, variant)
    if scatters:
        t["image"].zero_()

    if fixed:

        def add(sums: Tensor, measuring: bool) -> None:
            staged = PointsParams.from_buffer_copy(params)
            staged.measuring = measuring
            launcher.launch(kernel, threads, staged, sums=sums, **t)

        add_in_fixed_point(launcher, fixed, t["image"], add)
    elif kernel.entry == "contract_matrix":
        out = t.pop("grad_coords").view(params.plan.rows, -1)
        sums = out.new_empty((len(out), params.parts, out.shape[1]), dtype=torch.float64)
        launcher.launch(kernel, threads, params, sums=sums, **t)
        out.copy_(sums.sum(1))
    else:
        launcher.launch(kernel, threads, params, **t)
