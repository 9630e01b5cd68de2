"""Tiles of a resize, whose points are a product of axes. The tables are the whole volume's."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.anchors import Lattice, box_of, positions_at, stretch_of
from interpol._core.arguments import code_of
from interpol._core.boxes import BoxAxis, Table, largest
from interpol._core.tables import TableOptions
from interpol._lattices import Plan, closed_margin, without_edges
from interpol.primitives.boxes import with_fill
from interpol.primitives.tables import apply_tables
from interpol.tiled._boxes import Axis, Region, shape_of
from interpol.tiled._pieces import Geometry, Piece, Settings
from interpol.tiled._reading import Array

# What building a table takes for each tap.
_TAP_BYTES = 128


def positions(axis: Lattice, span: range) -> Tensor:
    return positions_at(axis, torch.arange(span.start, span.stop, dtype=torch.float64))


def matrix_of(lattices: list[Lattice]) -> Array:
    ends = np.array([positions(axis, range(2)).tolist() for axis in lattices])
    return np.column_stack([np.diag(ends[:, 1] - ends[:, 0]), ends[:, 0]])


def _table(p: Plan, d: int, span: range) -> Table:
    """Rows `span` of the table that `on_lattices` has the back end make for axis d."""
    axis = p.axes[d]
    start, step, per = box_of(axis)
    o = TableOptions(
        torch.float64,
        codes.VALUES,
        shape=[axis.points],
        size=[],
        order=[p.order[d]],
        bound=[p.bound[d]],
        anchor=[code_of("anchor", axis.anchor)],
        per=[per],
        filter=codes.WIDENED if p.antialias and stretch_of(axis) > 1 else codes.POINT,
        margin=codes.NO_WINDOW if p.margin is None else p.margin,
    )
    start, step = torch.tensor([[start], [step]], dtype=torch.float64)
    return BoxAxis(start, step, axis.size, 0, o, largest).table(torch.arange(span.start, span.stop))


def _localised(axis: Axis, found: Table) -> tuple[tuple[range, ...], Table]:
    """The samples that a table needs, and the table that reads them laid end to end."""
    taps, n = found.taps, axis.size
    used = taps[taps >= 0].unique().tolist() or [0]
    low, high = used[0], used[-1]
    if axis.bound == codes.DFT and len(used) > 1:
        gap = int(np.diff(used).argmax())
        if used[gap + 1] - used[gap] > low + n - high:
            low, high = used[gap + 1], used[gap] + n
    # The taps are folded already, so only the wrap's halo goes past an edge.
    bound = codes.DFT if axis.bound == codes.DFT else codes.REPLICATE
    spans, _ = Axis(n, 0, bound, halo=axis.halo).cover(low, high)
    last = spans[-1].start - sum(map(len, spans[:-1]))
    taps = torch.where(taps >= spans[-1].start, taps - last, taps)
    return spans, found._replace(taps=taps)


class _Tables(Piece):
    def __init__(self, s: Settings, region: Region, tables: list[Table], held: int) -> None:
        spans, self._tables = zip(*map(_localised, s.axes, tables), strict=True)
        self.region, self.box, self.held = region, spans, held
        # No pass is larger than the box or the region. The rest adds the fill, and rounds.
        count, samples = math.prod(map(len, region)), math.prod(shape_of(spans))
        self.per_channel = (4 * count + samples) * max(s.real.itemsize, s.stored.itemsize)

    def sample(self, s: Settings, coefficients: Array, out: Array) -> None:
        if not s.labels:
            taps, weights, lost = zip(*self._tables, strict=True)
            image = torch.from_numpy(coefficients)[None]
            values = apply_tables(image, list(taps), [weight.to(s.real) for weight in weights])
            if s.fill != 0:
                values = with_fill(values, [share[None].to(s.real) for share in lost], s.fill)
            s.store(values[0], out)
            return
        # Order 0: each point copies one label, unless its tap is absent or negated.
        firsts = [found.taps[0, :, 0].numpy() for found in self._tables]
        out[...] = coefficients[(slice(None), *np.ix_(*firsts))]
        for d, found in enumerate(self._tables):
            absent = (firsts[d] < 0) | (found.weight[0, :, 0].numpy() <= 0)
            np.moveaxis(out, d + 1, 0)[absent] = int(s.fill)


@dataclass(frozen=True)
class Separable(Geometry):
    lattices: list[Lattice]
    antialias: bool = False
    # Where the points are prefiltered, the whole resize: one run samples, and a second filters
    # them and applies the window and the fill. See `without_edges`.
    split: Plan | None = None
    second: bool = False

    def _stretches(self) -> list[float]:
        return [max(step, 1.0) if self.antialias else 1.0 for step in self.steps()]

    def _table_bytes(self, s: Settings, region: Region) -> int:
        rows = zip(region, s.order, self._stretches(), strict=True)
        return _TAP_BYTES * sum(len(r) * math.ceil((k + 1) * stretch) for r, k, stretch in rows)

    def locate(self, s: Settings, region: Region, field: Any, room: int) -> Piece | None:
        if (held := self._table_bytes(s, region)) > room:
            return None
        return _Tables(s, region, [self._table(s, d, span) for d, span in enumerate(region)], held)

    def _table(self, s: Settings, d: int, span: range) -> Table:
        if self.split is None:
            margin = closed_margin(s.margin)
            return _table(
                Plan(self.lattices, s.order, s.bound, s.bound, margin, self.antialias, [], []),
                d,
                span,
            )
        inner, edges = without_edges(self.split)
        if not self.second:
            table = _table(inner, d, span)
            return table._replace(lost=torch.zeros_like(table.lost))
        own = torch.arange(span.start, span.stop).view(1, -1, 1)
        return Table(
            own, 1 - _table(edges, d, span).lost[..., None], _table(self.split, d, span).lost
        )

    def steps(self) -> list[float]:
        return [stretch_of(axis) for axis in self.lattices]

    def record(self) -> dict[str, Any]:
        return {
            "anchor": [axis.anchor for axis in self.lattices],
            "factor": [axis.factor for axis in self.lattices],
            "antialias": self.antialias,
        }

    def least(self, s: Settings) -> int:
        rows = zip(s.axes, self._stretches(), strict=True)
        box = tuple(
            (range(min(math.ceil((a.order + 1) * stretch) + 2 * a.halo + 8, a.size)),)
            for a, stretch in rows
        )
        between = math.prod(shape_of(box)) * max(s.real.itemsize, s.stored.itemsize)
        return s.box_bytes(box) + between + self._table_bytes(s, (range(4),) * len(box))
