"""Tiles of a resize, whose points are a product of axes. The tables are the whole volume's."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._backends import codes
from interpol._engine import separable
from interpol._engine.anchors import Lattice, positions_at, stretch_of
from interpol._engine.separable import SplineTable, Table
from interpol.tiled._boxes import Axis, Region, shape_of
from interpol.tiled._pieces import Geometry, Piece, Settings
from interpol.tiled._reading import Array

# What building a table takes for each tap.
_TAP_BYTES = 128


def positions(axis: Lattice, span: range) -> Tensor:
    return positions_at(axis, torch.arange(span.start, span.stop, dtype=torch.float64))[0]


def matrix_of(lattices: list[Lattice]) -> Array:
    ends = np.array([positions(axis, range(2)).tolist() for axis in lattices])
    return np.column_stack([np.diag(ends[:, 1] - ends[:, 0]), ends[:, 0]])


def _localised(axis: Axis, found: SplineTable) -> tuple[tuple[range, ...], SplineTable]:
    """The samples that a table needs, and the table that reads them laid end to end."""
    taps, n = found.table.taps, axis.size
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
    return spans, found._replace(table=Table(taps, found.table.weight))


class _Tables(Piece):
    def __init__(self, s: Settings, region: Region, tables: list[SplineTable], held: int) -> None:
        spans, self._tables = zip(*map(_localised, s.axes, tables), strict=True)
        self.region, self.box, self.held = region, spans, held
        # No pass is larger than the box or the region. The rest adds the fill, and rounds.
        count, samples = math.prod(map(len, region)), math.prod(shape_of(spans))
        self.per_channel = (4 * count + samples) * max(s.real.itemsize, s.stored.itemsize)

    def sample(self, s: Settings, coefficients: Array, out: Array) -> None:
        if not s.labels:
            image = torch.from_numpy(coefficients)
            s.store(separable.pull_axes(image, list(self._tables), s.options(s.real)), out)
            return
        # Order 0: each point copies one label, unless its tap is absent or negated.
        taps = [found.table.taps[:, 0].numpy() for found in self._tables]
        out[...] = coefficients[(slice(None), *np.ix_(*taps))]
        for d, found in enumerate(self._tables):
            lost = (taps[d] < 0) | (found.table.weight[:, 0].numpy() <= 0)
            np.moveaxis(out, d + 1, 0)[lost] = int(s.fill)


@dataclass(frozen=True)
class Separable(Geometry):
    lattices: list[Lattice]
    antialias: bool = False

    def _stretches(self) -> list[float]:
        return [max(step, 1.0) if self.antialias else 1.0 for step in self.steps()]

    def _table_bytes(self, s: Settings, region: Region) -> int:
        rows = zip(region, s.order, self._stretches(), strict=True)
        return _TAP_BYTES * sum(len(r) * math.ceil((k + 1) * stretch) for r, k, stretch in rows)

    def locate(self, s: Settings, region: Region, field: Any, room: int) -> Piece | None:
        if (held := self._table_bytes(s, region)) > room:
            return None
        o, rows = s.options(s.real), zip(self.lattices, region, self._stretches(), strict=True)
        tables = [
            separable.spline_table(positions(axis, span), axis.size, d, o, stretch)
            for d, (axis, span, stretch) in enumerate(rows)
        ]
        return _Tables(s, region, tables, held)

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
