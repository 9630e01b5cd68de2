"""What resize and restrict share: their lattices as one box, and where the prefilter goes."""

from typing import NamedTuple

import torch
from torch import Tensor

from interpol._core import anchors, codes
from interpol._core.anchors import Lattice
from interpol._core.arguments import Flag, PerAxis, margin_of, per_axis
from interpol.primitives.boxes import sample_boxes


class Plan(NamedTuple):
    axes: list[Lattice]
    order: list[int]
    bound: list[int]
    filter_bound: list[int]
    margin: float | None
    antialias: bool
    on_samples: list[int]  # the prefilter's order before sampling
    on_points: list[int]  # and after it


def closed_margin(margin: float) -> float | None:
    """The window of `extrapolate` leaves out its ends, which a point can meet up to rounding."""
    return margin - 1e-9 if margin > 0 else None


def plan_of(
    axes: list[Lattice],
    interpolation: PerAxis,
    bound: PerAxis,
    extrapolate: Flag,
    prefilter: bool,
    antialias: bool,
) -> Plan:
    order = per_axis("interpolation", interpolation, len(axes))
    bounds = per_axis("bound", bound, len(axes))
    before, after = anchors.filter_orders(axes, order if prefilter else [0] * len(axes), antialias)
    return Plan(
        axes, order, bounds, bounds, closed_margin(margin_of(extrapolate)), antialias, before, after
    )


def without_edges(p: Plan) -> tuple[Plan, Plan]:
    """Splits a plan whose points are prefiltered in two, so that no edge enters the filter.

    The first samples with no window, and cuts the kernel at a zero bound. The second gives, on
    ones, the share of each point that the window and the bound leave.
    """
    cuts = [p.on_points[d] > 1 and bound == codes.ZERO for d, bound in enumerate(p.bound)]
    inner = [codes.CUT if cuts[d] else bound for d, bound in enumerate(p.bound)]
    mirrored = [codes.DCT2 if cuts[d] else bound for d, bound in enumerate(p.bound)]
    edges = [codes.ZERO if cut else codes.REPLICATE for cut in cuts]
    return (
        Plan(p.axes, p.order, inner, mirrored, None, *p[5:]),
        Plan(p.axes, p.order, edges, edges, *p[4:]),
    )


def on_lattices(
    image: Tensor,
    p: Plan,
    fill: float = 0.0,
    dtype: torch.dtype | None = None,
    adjoint: bool = False,
    channels_last: bool = False,
) -> Tensor:
    boxes = [anchors.box_of(axis) for axis in p.axes]
    return sample_boxes(
        image,
        anchors.numbers([box[0] for box in boxes], torch.float64, image),
        anchors.numbers([box[1] for box in boxes], torch.float64, image),
        [axis.points for axis in p.axes],
        p.order,
        p.bound,
        filter="widened" if p.antialias else "point",
        anchor=[axis.anchor for axis in p.axes],
        per=[box[2] for box in boxes],
        margin=p.margin,
        fill=fill,
        adjoint_shape=[axis.size for axis in p.axes] if adjoint else None,
        dtype=dtype,
        channels_last=channels_last,
    )
