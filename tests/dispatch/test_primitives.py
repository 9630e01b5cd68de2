"""The rules of gather, scatter and contract, under the options that operators are built from."""

import math

import pytest
import torch

from interpol._core import codes
from interpol._core.options import Options
from interpol.primitives import _points_operators as points
from tests import oracle
from tests.dispatch import reference, transforms
from tests.dispatch.operators import uniform
from tests.dispatch.test_modes import opcheck
from tests.dispatch.transforms import assert_same

SHAPE, POINTS = [4, 5], [3, 2]
SOURCES = ["grid", "displacement", "matrix"]
UNITS = [None, "centres", "edges"]
FOLDS = [None, "clamp", "mirror", "reflect", "wrap"]


class Call:
    """Both primitives with one set of options, and the same in plain torch."""

    def __init__(self, source="grid", weight=False, index=None, reduce=False, fill=0.0, **options):
        self.source, self.weighted, self.reduce, self.fill = source, weight, reduce, fill
        self.index = None if index is None else torch.tensor(index)[:, None]
        self.rows, self.shared = len(index or [0, 1]), options.pop("shared", False)
        self.options = o = {"order": 3, "bound": "dct2", "nu": 0, **options}
        self.record = Options(
            torch.float64,
            [codes.KEYS if o["order"] == reference.KEYS else o["order"]] * 2,
            [oracle.BOUNDS.index(o["bound"])] * 2,
            POINTS if source == "matrix" else [],
            o.get("margin", codes.NO_WINDOW),
            fill,
            o["nu"],
            SOURCES.index(source),
            reduce,
            UNITS.index(o.get("units")),
            FOLDS.index(o.get("fold")),
        )

    def inputs(self, primitive):
        rows = 1 if self.shared else self.rows
        values = self.rows, 2, *POINTS[: 2 - self.reduce], *[2] * self.options["nu"]
        low, high = (-1.6, 1.6) if "units" in self.options else (-1.5, 4.5)
        makers = [
            uniform(*((2, 2, *SHAPE) if primitive == "gather" else values)),
            uniform(rows, 2, 3) if self.source == "matrix" else None,
            *[uniform(rows, *POINTS)] * self.weighted,
        ]
        makers[1] = makers[1] or uniform(rows, *POINTS, 2, low=low, high=high)
        return tuple(make(0) for make in makers)

    def _index(self, like):
        return None if self.index is None else self.index.to(like.device)

    def gather(self, image, coords, weight=None):
        return points.gather(image, coords, weight, self._index(image), self.record)

    def scatter(self, values, coords, weight=None):
        size = [2, 2, *SHAPE]
        return points.scatter(values, coords, weight, self._index(values), size, self.record)

    def _grid(self, coords):
        if self.source == "matrix":
            return reference.affine_grid(coords, POINTS)
        return coords + reference.lattice(POINTS) if self.source == "displacement" else coords

    def _weighted(self, values, weight):
        if weight is None:
            return values
        return values * weight.reshape(-1, 1, *POINTS, *[1] * self.options["nu"])

    def plain_gather(self, image, coords, weight=None):
        image = image if self.index is None else image[self.index[:, 0]]
        out = reference.gather(image, self._grid(coords), fill=self.fill, **self.options)
        out = self._weighted(out, weight)
        return out.sum(3) if self.reduce else out

    def plain_scatter(self, values, coords, weight=None):
        if self.reduce:
            values = torch.stack([values] * POINTS[-1], 3)
        values = self._weighted(values, weight)
        out = reference.scatter(values, self._grid(coords), SHAPE, **self.options)
        if self.index is None:
            return out
        return torch.einsum("r...,rb->b...", out, torch.eye(2).double()[self.index[:, 0]])


CALLS = {
    "boxes": Call(weight=True, index=[1, 0, 1], reduce=True, order=1, fold="clamp", margin=1.0),
    "displacement": Call("displacement", weight=True, shared=True, bound="zero", fill=0.7),
    "matrix": Call("matrix", order=2, bound="zero", fill=-2.0, margin=0.55, shared=True),
    "matrix-sum": Call("matrix", True, [1, 1, 0], True, nu=1, order=4, units="edges"),
    "keys": Call(order=reference.KEYS, units="centres", bound="replicate"),
    "reflect": Call(order=2, units="edges", fold="reflect", bound="zero", nu=1, fill=0.3),
    "mirror": Call(order=1, units="centres", fold="mirror", reduce=True),
    "wrap": Call(fold="wrap", bound="dct1", nu=2, weight=True),
    "nearest": Call(order=0, weight=True, index=[1]),
}
each_primitive = pytest.mark.parametrize("primitive", ["gather", "scatter"])
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))


def compare(transform, call, primitive, device="cpu"):
    inputs = call.inputs(primitive)
    actual = transform(getattr(call, primitive), tuple(x.to(device) for x in inputs))
    assert_same(actual, transform(getattr(call, "plain_" + primitive), inputs))


@each_primitive
@each_call
def test_three_derivatives(call, primitive, engine):
    compare(transforms.three_backwards, call, primitive, engine.device)


@each_primitive
@each_call
@pytest.mark.parametrize(
    "transform",
    [transforms.duals, transforms.vmap, transforms.vmap_of_grad, transforms.hessian],
    ids=lambda t: t.__name__,
)
def test_rules(call, primitive, transform):
    compare(transform, call, primitive)


@each_primitive
@pytest.mark.parametrize("name", ["boxes", "matrix-sum"])
@pytest.mark.parametrize(
    "transform",
    [transforms.THIRD[1], transforms.vmap_of_vmap, transforms.grad_of_vmap],
    ids=lambda t: t.__name__,
)
def test_nested_rules(name, primitive, transform):
    compare(transform, CALLS[name], primitive)


@each_primitive
@pytest.mark.parametrize("with_image", [False, True])
def test_vmap_over_the_index(primitive, with_image):
    calls = [Call(weight=True, index=index) for index in ([1, 0, 1], [0, 0, 1])]
    first, coords, weight = calls[0].inputs(primitive)
    firsts = torch.stack([first, first.cos() if with_image else first])

    def gradients(first, index):
        call = Call(weight=True)
        call.index = index
        return transforms.grad(getattr(call, primitive), (first, coords, weight))

    batched = torch.func.vmap(gradients, (0 if with_image else None, 0))
    actual = batched(firsts if with_image else first, torch.stack([c.index for c in calls]))
    for i, call in enumerate(calls):
        expected = transforms.grad(getattr(call, "plain_" + primitive), (firsts[i], coords, weight))
        assert_same([grad[i] for grad in actual], list(expected))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # opcheck reads it of its own copies
def test_opcheck():
    """A gather's backward calls the other two."""
    opcheck(CALLS["matrix-sum"].gather, CALLS["matrix-sum"].inputs("gather"))


@pytest.mark.parametrize("fill", [math.nan, math.inf])
def test_a_fill_that_is_no_number_stays_out_of_derivatives(fill, engine):
    special, plain = (Call(order=1, bound="zero", margin=0.0, fill=v) for v in (fill, 0.0))
    inputs = tuple(x.to(engine.device) for x in plain.inputs("gather"))
    inside = special.gather(*inputs).isfinite()
    assert 0 < inside.sum() < inside.numel()

    def masked(call):
        return lambda *xs: torch.where(inside, call.gather(*xs), 0)

    for transform in (transforms.three_backwards, transforms.jvp):
        assert_same(transform(masked(special), inputs), transform(masked(plain), inputs))


@each_primitive
@pytest.mark.parametrize("narrow", [0, 1, 2])
def test_operands_of_different_types(primitive, narrow):
    call = CALLS["matrix-sum"]
    inputs = tuple(x.float() if i == narrow else x for i, x in enumerate(call.inputs(primitive)))

    def plain(*xs):
        return getattr(call, "plain_" + primitive)(*(x.double() for x in xs))

    for transform in (transforms.jvp, transforms.duals_through_backward):
        assert_same(transform(getattr(call, primitive), inputs), transform(plain, inputs), 1e-4)
