"""The tables of boxes in torch operators: the plain form of cuda/common/boxes.h.

The twin runs on them, and autograd takes the gradient in the geometry through them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._core import codes
from interpol._core.options import Options
from interpol._core.tables import TableOperands, TableOptions, first_of, source_shapes
from interpol._core.taps import axis_taps, fold_taps, past_window
from interpol._core.types import size_tensor, widest

_HUGE = 1e18  # kHuge
TOO_MANY_TAPS = "a cell of a box has too many taps: the limit is 16 times its axis, plus 65,536"


class Table(NamedTuple):
    taps: Tensor  # (rows, outputs, taps), with -1 for an absent tap
    weight: Tensor
    lost: Tensor  # (rows, outputs): the weight beyond a zero bound or the window


def lattice_of(anchor: int, outputs: Tensor, per: float) -> tuple[Tensor, Tensor]:
    """(phase, per), such that output j lies at start + (j + phase) * step / per.

    `outputs` is a size_tensor, or outside TorchScript a number.
    """
    phase = (1 - outputs) * int(anchor == codes.AT_LAST) + 0.5 * int(anchor == codes.AT_EDGES)
    spanned = outputs - 1 + (outputs == 1) * 1 if anchor == codes.AT_CENTRES else outputs
    return phase, 0 * outputs + per if per > 0 else spanned


def _radius(order: int) -> float:
    return 3 if order == codes.LANCZOS else 2 if order >= codes.KEYS else (order + 1) / 2


def _spline_left(order: int, u: Tensor, integrals: int) -> Tensor:
    """For u <= 0, the B-spline at u, or with `integrals` = 1 its integral up to u."""
    power, total = order + integrals, torch.zeros_like(u)
    for j in range(order // 2 + 1):
        piece = (u + _radius(order) - j).clamp(min=0) ** power
        total = total + (-1) ** j * math.comb(order + 1, j) * piece
    return total / math.factorial(power)


def _spline_integral(order: int, u: Tensor) -> Tensor:
    left = _spline_left(order, torch.where(u > 0, -u, u), 1)
    return torch.where(u > 0, 1 - left, left)


def _kernel(order: int, u: Tensor) -> Tensor:
    size = torch.where(u < 0, -u, u)  # abs would lose the second derivative at 0.
    if order < codes.KEYS:
        return _spline_left(order, -size, 0) if order else 1 + 0 * u
    if order == codes.LANCZOS:
        return torch.sinc(u) * torch.sinc(u / 3)
    a = -0.75 if order == codes.KEYS else -0.5
    near, far = ((a + 2) * size - (a + 3)) * size * size + 1, ((size - 5) * size + 8) * size - 4
    return torch.where(size < 1, near, a * far)


class BoxAxis:
    """One axis of some boxes, whose start and step are (rows,).

    `most(counts, bound)` gives the number of columns: the largest count, or a bound on it.
    """

    def __init__(
        self, start: Tensor, step: Tensor, size: int, d: int, o: TableOptions, most: Any
    ) -> None:
        self._start, self._step = (t.clamp(-_HUGE, _HUGE)[:, None, None] for t in (start, step))
        self._o, self._size, self._most = o, size, most
        self._order, self._bound = o.order[d], o.bound[d]
        self._n = size_tensor(size - o.trim, torch.int64, start.device)
        outputs = size_tensor(o.shape[d], start.dtype, start.device)
        self._phase, self._per = lattice_of(o.anchor[d], outputs, o.per[d])
        self._cell = self._step / self._per
        self._points = Options(
            start.dtype,
            order=[self._order],
            bound=[self._bound],
            lattice=[],
            margin=o.margin,
            fold=o.fold,
            round_up=o.round_up,
            closed=True,
        )

    def table(self, j: Tensor) -> Table:
        """The table of the outputs j."""
        place = (j.to(self._start.dtype) + self._phase)[:, None]
        centre, filter = self._start + self._along(place), self._o.filter
        if filter in (codes.POINT, codes.MEAN):
            return self._sampled(centre, 1.0) if filter == codes.POINT else self._mean(place - 0.5)
        table = self._widened(centre) if filter == codes.WIDENED else self._covered(place)
        if self._o.margin >= 0:
            table = _without(table, past_window(centre, self._n, self._points))
        if filter != codes.WIDENED or self._order > codes.KEYS or self._bound == codes.CUT:
            return table
        # A kernel that needs no widening is sampled, so that ties and folds are as for a point.
        plain, sampled = self._cell.abs() <= 1, self._sampled(centre, 1.0)
        table, sampled = _without(table, plain), _without(sampled, ~plain)
        taps, weight = (torch.cat([table[i], sampled[i]], -1) for i in (0, 1))
        return Table(taps, weight, torch.where(plain[..., 0], sampled.lost, table.lost))

    def _along(self, place: Tensor) -> Tensor:
        return place * self._step / self._per

    def _columns(self, counts: Tensor, bound: Any) -> tuple[Tensor, Tensor]:
        """0, 1, 2 and so on, and what to add to a weight: NaN where these are too few."""
        columns = torch.arange(self._most(counts.detach(), bound), device=counts.device)
        return columns, torch.where(counts > columns.shape[0], math.nan, 0.0)

    def _sampled(self, x: Tensor, share: Any, wanted: Tensor | None = None) -> Table:
        """The sum of the samples at x, (rows, outputs, samples), each times `share`."""
        found = axis_taps(x.flatten(), self._n, 0, self._points, 0, x.dtype)
        weight = found.weights[0] + 0 * x.flatten()  # At order 0 the gradient is 0, not missing.
        inside = found.verdict == 0 if wanted is None else (found.verdict == 0) & wanted.flatten()
        beyond = (weight * ~found.present).sum(0) * (self._bound == codes.ZERO)
        lost = torch.where(inside, beyond, 1.0 if wanted is None else wanted.flatten().to(x.dtype))
        taps = torch.where(found.present & inside, found.sample, -1)
        taps, weight = (
            t.movedim(0, 1).reshape(*x.shape, t.shape[0]).flatten(2) for t in (taps, weight)
        )
        return Table(taps, weight * share, (lost.reshape(x.shape) * share).sum(2))

    def _mean(self, place: Tensor) -> Table:
        begin, cell, samples = self._start + place * self._cell, self._cell, self._o.samples
        if samples:
            steps = torch.arange(samples, device=cell.device).to(cell.dtype)
            return self._sampled(begin + (steps + 0.5) * cell / samples, 1 / samples)
        needed = cell.detach().ceil().clamp(min=0).expand_as(begin)
        count, first, taken = needed.clamp(min=1), torch.zeros_like(needed), needed
        margin = self._o.margin if self._o.margin >= 0 else math.inf
        if self._bound == codes.ZERO and self._o.fold == codes.NO_FOLD:
            margin = min(margin, _radius(self._order))
        spare = math.ceil(2 * margin) + 4 if margin < math.inf else 15 * self._size + 16
        if margin < math.inf:  # The samples of a large cell that can have a tap are few.
            before = (-margin - begin.detach()) / (cell.detach() / count).clamp(min=0.5) - 0.5
            first = torch.minimum(before.floor().clamp(min=0), needed) * (needed > self._n + spare)
            taken = torch.minimum(needed - first, (self._n + spare).to(cell.dtype))
        steps, poison = self._columns(taken, self._size + spare)
        x = begin + (first + steps + 0.5) * cell / count
        taps, weight, lost = self._sampled(x, 1 / count, steps < taken)
        return Table(taps, weight + poison, lost + (1 - taken / count)[..., 0])

    def _widened(self, centre: Tensor) -> Table:
        centre = centre.to(widest(centre))
        stretch = self._cell.abs().to(centre.dtype).clamp(min=1)
        reach = _radius(self._order) * stretch
        ends = (centre - reach).ceil(), (centre + reach).ceil() - 1
        return self._weighed(*ends, None, lambda i: _kernel(self._order, (i - centre) / stretch))

    def _covered(self, place: Tensor) -> Table:
        start, order = self._start.to(widest(place)), self._order
        a, b = (self._along(place + half).to(start.dtype) for half in (-0.5, 0.5))
        a, b = torch.where(a < b, a, b), torch.where(a < b, b, a)
        if self._o.filter == codes.PIXELS:
            whole = (start + 0.5).floor()
            first, end = (start + 0.5 - whole + a).floor(), (start + 0.5 - whole + b).ceil()
            return self._weighed(whole + first, whole + end - 1, end - first, lambda i: 1 + 0 * i)
        low, high = start + a, start + b
        ends = (low - _radius(order)).floor() + 1, (high + _radius(order)).ceil() - 1
        return self._weighed(
            *ends,
            high - low,
            lambda i: _spline_integral(order, high - i) - _spline_integral(order, low - i),
        )

    def _weighed(
        self, first: Tensor, last: Tensor, total: Tensor | None, weight_of: Callable[..., Tensor]
    ) -> Table:
        """Taps `first` to `last` under the bound, scaled by their total, or else by their sum."""
        cuts, zero, top = self._bound == codes.CUT, self._bound == codes.ZERO, self._n - 1
        whole = (first >= 0) & (last <= top)
        clips = cuts or (zero and total is not None)
        if clips:
            first, last = first.clamp(min=0), torch.minimum(last, top.to(last.dtype))
        steps, poison = self._columns(last - first + 1, self._size * (1 if clips else 16) + 16)
        i = first + steps
        weight = torch.where((i <= last) & (first.abs() <= 2.0**52), weight_of(i), 0.0)
        total = weight.sum(-1, keepdim=True) if cuts or total is None else total
        weight = weight / torch.where(total == 0, 1.0, total) + poison
        taps, present, negated = fold_taps(i.long(), self._n, codes.ZERO if cuts else self._bound)
        lost = 1 - weight.sum(-1) if clips else (weight * ~present).sum(-1)
        lost = torch.where(whole[..., 0], 0.0, lost) * zero
        weight = weight if negated is None else torch.where(negated, -weight, weight)
        table = Table(torch.where(present & (weight != 0), taps, -1), weight, lost)
        return _without(table, total == 0)


def _without(table: Table, dropped: Tensor) -> Table:
    lost = torch.where(dropped[..., 0], 1.0, table.lost)
    return Table(torch.where(dropped, -1, table.taps), table.weight, lost)


def in_fixed_point(taps: Tensor, weight: Tensor) -> Tensor:
    """The weights as 16-bit integers would hold them, with the taps that an edge repeats merged."""
    weight = weight * (taps >= 0)
    runs = torch.constant_pad_nd(taps[..., 1:] != taps[..., :-1], [1, 0]).cumsum(-1)
    is_first = torch.constant_pad_nd(runs[..., 1:] != runs[..., :-1], [1, 0], 1)
    weight = torch.zeros_like(weight).scatter_add(-1, runs, weight).gather(-1, runs) * is_first
    units = 2 ** torch.arange(1, 23, dtype=weight.dtype, device=weight.device)
    unit = 2 ** (weight.max() * units + 0.5 < 32768).sum().to(weight.dtype)
    return (weight.abs() * unit + 0.5).floor() * weight.sign() / unit


def through_tables(
    run: Callable[..., Tensor], x: TableOperands, o: TableOptions, most: Any
) -> Tensor:
    """The result of a call on boxes, from `run(operands, options)` on given tables."""
    like = first_of(x)
    ndim, adjoint, geometry = len(o.shape), o.result == codes.SOURCE, x.boxes[0].dtype
    boxes = (t.to(like.device, torch.float32 if like.is_mps else geometry) for t in x.boxes)
    start, step = torch.broadcast_tensors(*(t.reshape(-1, ndim) for t in boxes))
    valid = ~(start.isnan() | step.isnan()).any(1)
    start, step = (torch.where(valid[:, None], t, 0.0) for t in (start, step))
    given = o._replace(filter=codes.GIVEN, order=[], bound=[], anchor=[], per=[], lost=False)
    blank = (
        codes.NO_IMAGE if o.result == codes.PLACES else math.nan if o.dtype.is_floating_point else 0
    )
    out: Any = blank
    for level, size in enumerate(source_shapes(x, o), o.which):
        mine = (valid if x.level is None else valid & (x.level == level)).view(-1, 1, 1)
        taps, weights = [], []
        for d, m in enumerate(o.shape):
            axis = BoxAxis(start[:, d], step[:, d], size[2 + d], d, o, most)
            index, weight, lost = axis.table(torch.arange(m, device=like.device))
            if o.lost:
                index, weight = torch.zeros_like(index[..., :1]), lost[..., None]
            weight = in_fixed_point(index, weight) if o.fixed_point else weight
            taps.append(torch.where(mine, index, -1))
            if o.result <= codes.SOURCE:
                weights.append(weight.to(torch.promote_types(like.dtype, torch.float32)))
        sources = x.sources[level : level + 1]
        part = run(TableOperands(sources, x.values, x.image_index, None, taps, weights, []), given)
        out = part if adjoint else torch.where(mine.view(-1, *[1] * (ndim + 1)), part, out)
    return out


def largest(counts: Tensor, bound: int) -> Any:
    """The `most` of a BoxAxis that may read its tensors. In an export it is a symbol."""
    count = torch.cat([counts.flatten(), counts.new_ones([1])]).max().clamp(max=_HUGE).long().item()
    if isinstance(count, int) and count > bound + 65536:
        raise ValueError(TOO_MANY_TAPS)
    torch.sym_constrain_range_for_size(count, min=1)
    return count


def by_size(run: Callable[..., Tensor], x: TableOperands, o: TableOptions) -> Tensor:
    """`through_tables` on boxes of like size together, so that a large box pads no small ones."""
    step = x.boxes[1]
    fixed = o.filter == codes.POINT or (o.filter == codes.MEAN and o.samples > 0)
    if fixed or step.dim() < 2 or len(step) < 2:
        return through_tables(run, x, o, largest)
    axes: Any = zip(o.anchor, o.shape, o.per, strict=True)
    per = [lattice_of(*axis)[1] for axis in axes]
    cells = (step.detach().abs() / step.new_tensor(per)).nan_to_num().amax(1)
    classes, order = (cells.clamp(min=4).log2() / 2).long().sort(stable=True)
    index = torch.arange(len(step), device=step.device) if x.image_index is None else x.image_index
    parts = []
    for rows in order.split(classes.unique_consecutive(return_counts=True)[1].tolist()):
        values, level = (t if t is None else t[rows] for t in (x.values, x.level))
        boxes = [t.expand_as(step)[rows] for t in x.boxes]
        some = x._replace(values=values, image_index=index[rows], level=level, boxes=boxes)
        parts.append(through_tables(run, some, o, largest))
    if o.result == codes.SOURCE:
        return sum(parts[1:], parts[0])
    return torch.cat(parts).index_select(0, order.argsort())
