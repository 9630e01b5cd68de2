"""The registered operator of the Tables primitive, and its rules.

    values[r, c, i, j] = sum over s and t of weights[0][r, i, s] * weights[1][r, j, t]
                         * source[index[r], c, taps[0][r, i, s], taps[1][r, j, t]]

and so on in any dimension. The scalar <values, that sum> is linear in the source, in the values and
in each axis's weights. The results SOURCE, VALUES and WEIGHTS are its partial derivatives, so each
one's derivatives are the others. The gradients of a box and of a maximum come from `decomposed`.
"""

from typing import Any

import torch
from torch import Tensor

from interpol._core import boxes, codes
from interpol._core.tables import (
    TableOperands,
    TableOptions,
    maxima_at,
    result_shape,
)
from interpol._core.types import FLOATS, LEVELS, laid_out
from interpol._dispatch.capture import has_derivative, is_readable
from interpol._dispatch.primitive import Changes, Dims, Maybe, Needs, Primitive, total
from interpol.primitives._tables_vmap import as_more_rows


def _split(args: Any) -> tuple[TableOperands, TableOptions]:
    return TableOperands(*args[:-1]), args[-1]


class _Tables(Primitive):
    name, record, tensors = "tables", TableOptions, 7
    schema = (
        "(Tensor[] sources, Tensor? values, Tensor? image_index, Tensor? level, Tensor[] taps, "
        "Tensor[] weights, Tensor[] boxes, ScalarType dtype, int result, SymInt[] shape, "
        "SymInt[] size, int[] order, int[] bound, int[] anchor, float[] per, int which, "
        "bool grouped, bool channels_last, bool autocasts, int filter, int samples, float margin, "
        "int fold, bool round_up, int trim, bool fixed_point, bool lost, "
        "bool as_interpolate=False) -> Tensor"
    )

    def linear_count(self, o: TableOptions) -> int:
        return 0 if o.result == codes.WEIGHTS else 2

    def check(self, *args: Any) -> None:
        x, o = _split(args)
        data = x.sources if x.values is None else [*x.sources, x.values]
        shared_box = [t for t in x.boxes if t.is_cpu and t.dim() == 1]  # It may stay on the CPU.
        for t in (*data, *x.taps, *x.weights, *x.boxes, x.image_index, x.level):
            if t is not None and t.device != data[0].device and all(t is not b for b in shared_box):
                raise ValueError(
                    f"the operands must share a device, got {data[0].device} and {t.device}"
                )
        results = (torch.int64,) if o.result == codes.PLACES else FLOATS + LEVELS
        if (
            o.dtype not in results
            or any(t.dtype not in FLOATS + LEVELS for t in (*data, *x.weights))
            or any(t.dtype != data[0].dtype for t in x.sources)
            or any(t.dtype != x.boxes[0].dtype or t.dtype not in FLOATS[:2] for t in x.boxes)
        ):
            types = [t.dtype for t in (*data, *x.weights, *x.boxes)]
            raise TypeError(
                f"expected floats or 8- or 16-bit integers, got {types} for a result of {o.dtype}"
            )
        for t in (*x.taps, x.level):
            if t is not None and (t.is_floating_point() or t.is_complex()):
                raise TypeError(f"indices must hold integers, got {t.dtype}")

    def fake(self, *args: Any) -> Tensor:
        x, o = _split(args)
        like = x.sources[0] if x.values is None else x.values
        return laid_out(like.new_empty(result_shape(x, o), dtype=o.dtype), o.channels_last)

    def _maxima(self, x: TableOperands, o: TableOptions) -> Tensor:
        """Finds where the maxima lie, and reads them there with operators that have gradients."""
        sources, boxes = ([t.detach() for t in group] for group in (x.sources, x.boxes))
        finding = o._replace(result=codes.PLACES, dtype=torch.int64, channels_last=False)
        places = self(*x._replace(sources=sources, boxes=boxes), finding)
        if x.level is None:
            return maxima_at(x.sources[0], places)
        out = x.sources[0].new_zeros([])
        for level, source in enumerate(x.sources):
            mine = (x.level == level).view(-1, *[1] * (places.dim() - 1))
            maxima = maxima_at(source, torch.where(mine, places, codes.NO_IMAGE))
            out = torch.where(mine, maxima, out)
        return out

    def decomposed(self, *args: Any) -> Maybe:
        x, o = _split(args)
        if o.result == codes.MAXIMA and any(map(has_derivative, x.sources)):
            return laid_out(self._maxima(x, o).to(o.dtype), o.channels_last)
        if not any(map(has_derivative, x.boxes)):
            return None
        if o.result > codes.SOURCE or o.filter == codes.PIXELS:  # These are steps in the geometry.
            return self(*x._replace(boxes=[t.detach() for t in x.boxes]), o)

        def run(x: TableOperands, o: TableOptions) -> Any:
            return self(*x, o)

        if all(map(is_readable, x.boxes)):
            return laid_out(boxes.by_size(run, x, o), o.channels_last)
        return laid_out(boxes.through_tables(run, x, o, lambda _, bound: bound), o.channels_last)

    def _partial(
        self, x: TableOperands, o: TableOptions, result: int, like: Any, which: int = 0
    ) -> Tensor:
        """A partial derivative of the scalar, which has the shape and type of `like`."""
        sources = [] if result == codes.SOURCE else x.sources
        values = None if result == codes.VALUES else x.values
        size = list(like.shape) if result == codes.SOURCE else []
        last = o.channels_last and result != codes.WEIGHTS
        o = o._replace(result=result, dtype=like.dtype, size=size, which=which, channels_last=last)
        return self(*x._replace(sources=sources, values=values), o)

    def vjp(self, needs: Needs, cotangents: Changes, *args: Any) -> list[Any]:
        given, o = _split(args)
        need: Any = TableOperands(*needs)
        # The cotangent takes the result's place in the scalar.
        x, weights = given, list(given.weights)
        if o.result == codes.VALUES:
            x = x._replace(values=cotangents[0])
        elif o.result == codes.SOURCE:
            level = None if x.level is None else x.level - o.which
            x = x._replace(sources=[cotangents[0]], level=level)
        else:
            weights[o.which], need.weights[o.which] = cotangents[0], False
            x = x._replace(weights=weights)
        to_sources = [
            self._partial(x, o, codes.SOURCE, source, level) if wanted else None
            for level, (source, wanted) in enumerate(zip(given.sources, need.sources, strict=True))
        ]
        to_weights = [
            self._partial(x, o, codes.WEIGHTS, weight, d) if wanted else None
            for d, (weight, wanted) in enumerate(zip(given.weights, need.weights, strict=True))
        ]
        to_values = None
        if need.values and x.level is None:
            to_values = self._partial(x, o, codes.VALUES, given.values)
        elif need.values and x.level is not None:  # The rows of the other levels get zeros.
            mine = (x.level == 0).view(-1, *[1] * (len(o.shape) + 1))
            all_rows = self._partial(x._replace(level=None), o, codes.VALUES, given.values)
            to_values = torch.where(mine, all_rows, 0)
        to_taps, to_boxes = [None] * len(x.taps), [None] * len(x.boxes)
        return [to_sources, to_values, None, None, to_taps, to_weights, to_boxes]

    def jvp(self, tangents: Changes, *args: Any) -> Maybe:
        (x, o), change = _split(args), TableOperands(*tangents)
        if o.result == codes.PLACES:
            return None
        changed = [] if change.values is None else [x._replace(values=change.values)]
        if any(t is not None for t in change.sources):
            pairs = zip(change.sources, x.sources, strict=True)
            changed.append(
                x._replace(sources=[torch.zeros_like(s) if t is None else t for t, s in pairs])
            )
        for d, weight in enumerate(change.weights):
            if weight is not None and (o.result, o.which) != (codes.WEIGHTS, d):
                changed.append(x._replace(weights=[*x.weights[:d], weight, *x.weights[d + 1 :]]))
        terms = [self(*operands, o) for operands in changed]
        return total(terms) if terms else self.fake(*args).zero_()

    def vmap(self, size: int, dims: Dims, *args: Any) -> Tensor:
        return as_more_rows(self, size, dims, *_split(args))


TABLES = _Tables()


def tables(x: TableOperands, o: TableOptions) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.interpol.tables(*x, *o)
    else:
        return TABLES(*x, o)
