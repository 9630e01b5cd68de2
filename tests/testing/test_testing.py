import itertools
import math
import subprocess
import sys

import pytest
import torch

import interpol
from interpol import testing
from interpol._core import codes
from interpol._core.options import Options
from interpol.primitives import _points_operators as points
from interpol.testing import _kinks
from tests import oracle
from tests.dispatch.test_primitives import CALLS

compiled_kernels = pytest.mark.skipif(
    interpol.backend.info().active["cpu"] == "torchscript", reason="needs two back ends"
)


def leaf(values):
    return torch.as_tensor(values, dtype=torch.float64).clone().requires_grad_()


def image(*shape):
    return leaf(torch.randn(shape))


class Scaled(torch.autograd.Function):
    """The identity, with a gradient that is wrong by a factor from one derivative on."""

    @staticmethod
    def forward(ctx, x, factor, level):
        ctx.factor, ctx.level = factor, level
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        if ctx.level == 1:
            return grad * ctx.factor, None, None
        return Scaled.apply(grad, ctx.factor, ctx.level - 1), None, None


@pytest.mark.parametrize(
    ("order", "derivatives", "expected"),
    [
        (0, 0, [0.5, 0.0, 0.3]),
        (1, 0, [math.inf] * 3),
        (1, 1, [0.0, 0.5, 0.2]),
        (2, 1, [math.inf] * 3),
        (2, 2, [0.5, 0.0, 0.3]),
        (3, 3, [0.0, 0.5, 0.2]),
    ],
)
def test_distance_to_a_knot(order, derivatives, expected):
    grid = leaf([[1.0], [1.5], [-7.2]])
    actual = testing.kink_distance(grid, [4], order, "dft", True, derivatives=derivatives)
    assert actual.flatten().tolist() == pytest.approx(expected)


def test_distance_along_each_axis_and_to_the_window():
    grid = torch.tensor([[1.25, -0.05], [-3.0, 4.0]], dtype=torch.float64)
    actual = testing.kink_distance(grid, [3, 5], [1, 3])
    assert actual.flatten().tolist() == pytest.approx([0.25, 0, 2.95, 0.05])


@pytest.mark.parametrize(
    "options",
    [
        *({"order": [p], "bound": [b]} for p in (0, 1, 2, 3, codes.KEYS) for b in (0, 1, 6)),
        *({"order": [p], "fold": fold} for p in (1, 3) for fold in range(1, 5)),
        {"order": [1], "margin": 0.5},
    ],
    ids=str,
)
def test_the_kinks_are_exactly_where_the_engine_jumps(options):
    o = Options(**{"dtype": torch.float64, "bound": [codes.DFT], "lattice": [], **options})
    samples, x = image(1, 5).detach(), torch.arange(-8, 12, 0.25, dtype=torch.float64)[:, None]
    jumps = torch.zeros(len(x), dtype=torch.bool)
    for nu in range(4):
        sides = [
            points.gather(samples, x + h, None, None, o._replace(nu=nu)) for h in (-1e-9, 1e-9)
        ]
        jumps |= (sides[0] - sides[1]).abs().flatten() > 1e-6
        distance = _kinks.distances(x, [5], o, nu).flatten()
        assert (distance == 0)[jumps].all()
        if nu:
            assert not (distance == 0)[~jumps].any()


def test_only_the_coordinates_on_kinks_move():
    grid = leaf(oracle.random_grid([60, 60], [4, 4], 0))
    with torch.no_grad():
        grid[::2].round_()
    inputs = image(4, 4), grid, "linear"
    before, state = grid.clone(), torch.get_rng_state()
    moved = testing.avoid_kinks(interpol.grid_pull, inputs)
    assert testing.kink_distance(moved[1], [4, 4]).min() > 1e-6
    assert torch.equal(moved[0], inputs[0])
    assert moved[2] == "linear"
    far = testing.kink_distance(grid, [4, 4]) > 1e-3
    assert torch.equal(moved[1][far], grid[far])
    assert (moved[1] - grid).abs().max() < 0.02
    assert torch.equal(grid, before)
    assert torch.equal(state, torch.get_rng_state())


def crop(x, box):
    """Clamps the box, so both its corners and the samples between them meet kinks."""
    low, high = box.clamp(0, 4).view(2, 2)
    return interpol.grid_pull(x, low + (high - low) * interpol.identity_grid([3, 3]) / 2)


def shifted(x: torch.Tensor, offset: torch.Tensor) -> torch.Tensor:
    return interpol.grid_push(x, interpol.identity_grid([5, 5]) + 100 * offset)


class Opaque(torch.autograd.Function):
    """Autograd does not see how its coordinates come from its inputs."""

    @staticmethod
    def forward(ctx, x, grid):
        ctx.save_for_backward(x, grid)
        return interpol.grid_pull(x, 2 * grid)

    @staticmethod
    def backward(ctx, grad):
        x, grid = ctx.saved_tensors
        slopes = interpol.grid_grad(x, 2 * grid)
        return interpol.grid_push(grad, 2 * grid, x.shape), 2 * grad[..., None] * slopes


ROUGH = {
    "box": (crop, [0.0, -1.0, 4.0, 3.0]),
    "offset": (shifted, [0.0, 0.01]),
    "matrix": (lambda x, m: interpol.grid_pull(x, interpol.affine_grid(m, [3, 3])), torch.eye(3)),
    "window": (lambda x, g: interpol.grid_pull(x, g, 3), [[[-0.05, 1.3]]]),
    "nearest": (lambda x, g: interpol.grid_pull(x, g, 0), [[[1.5, 1.3]]]),
    "slope": (lambda x, g: interpol.grid_grad(x, g, 2), [[[1.5, 1.3]]]),
    "opaque": (Opaque.apply, [[[0.5, 1.0], [0.3, 1.5]]]),
    "clamp_": (lambda x, p: p.clone().clamp_(min=0.5), [0.5, 2.0]),
    "hardtanh": (lambda x, p: torch.nn.functional.hardtanh(p), [1.0, -1.0]),
    "maximum": (lambda x, p: torch.maximum(p[0], p[1]) + p.relu(), [0.0, 0.0]),
    "floor": (lambda x, p: p - p.floor() + (p + 0.5).long(), [1.0, 1.5]),
    "remainder": (lambda x, p: p % 0.75, [1.5]),
    "where": (lambda x, p: torch.where(p > 0.25, p, 0), [0.25]),
}


@pytest.mark.parametrize(("function", "parameters"), ROUGH.values(), ids=list(ROUGH))
def test_gradcheck_steps_round_a_kink_and_can_name_it(function, parameters):
    inputs = image(5, 5), leaf(parameters)
    with pytest.raises(AssertionError, match=r"of inputs\[1\].*which lies on a kink"):
        testing.gradcheck(function, inputs, move=False)
    assert testing.gradcheck(function, inputs)


def test_a_scripted_function():
    assert testing.gradcheck(torch.jit.script(shifted), (image(5, 5), leaf([0.0, 0.01])))


@pytest.mark.parametrize("primitive", ["gather", "scatter"])
@pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
def test_any_source_of_coordinates(call, primitive):
    first, coords, *weight = call.inputs(primitive)
    rounded = leaf((2 * coords).round() / 2)

    def function(coords):
        return getattr(call, primitive)(first, coords, *weight)

    assert testing.gradcheck(function, rounded, derivatives=2)


def test_the_kinks_of_a_higher_derivative():
    inputs = image(5), leaf([[1.5]]), 2
    assert testing.gradcheck(interpol.grid_pull, inputs, move=False)
    with pytest.raises(AssertionError, match=r"(?s)derivative 2.*\(1.5\) in voxels, which lies on"):
        testing.gradcheck(interpol.grid_pull, inputs, derivatives=2, move=False)
    assert testing.gradcheck(interpol.grid_pull, inputs, derivatives=3)


@pytest.mark.parametrize("factor", [-1.0, 1.01, 0.0, math.nan])
@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("level", [1, 2])
def test_a_broken_gradient_is_caught(factor, which, level):
    def broken(*inputs):
        inputs = list(inputs)
        inputs[which] = Scaled.apply(inputs[which], factor, level)
        return interpol.grid_pull(*inputs)

    inputs = image(4, 4), leaf(interpol.identity_grid([2, 2]))
    with pytest.raises(AssertionError, match=rf"(?s)derivative {level}.*the gradient is wrong"):
        testing.gradcheck(broken, inputs, derivatives=2)


def test_a_failure_names_the_point():
    factors = torch.ones(3, 1, 2, dtype=torch.float64)
    factors[2, 0, 1] = 1.01
    grid = leaf([[[1.0, 1.0]], [[0.5, 0.5]], [[1.25, 2.75]]])
    x = torch.arange(16.0).double().view(4, 4)
    with pytest.raises(AssertionError) as failure:
        testing.gradcheck(lambda g: interpol.grid_pull(x, Scaled.apply(g, factors, 1)), grid)
    assert "[2, 0, 1] of inputs[0], which is 2.75" in str(failure.value)
    assert "coordinate 1 of point [2, 0], at (1.25, 2.75) in voxels" in str(failure.value)
    assert "not on a kink (the nearest is 0.25 away)" in str(failure.value)


def test_complex_images_and_several_results():
    def function(x, grid):
        return interpol.grid_pull(x, grid), interpol.grid_count(grid), grid.detach().argmax()

    x = torch.randn(4, dtype=torch.complex128, requires_grad=True)
    assert testing.gradcheck(function, (x, leaf([[1.0], [2.0]])), derivatives=2)


def test_too_many_points_for_one_parameter():
    def function(shift):
        return interpol.grid_pull(torch.ones(4), torch.linspace(0, 3, 4000)[:, None] + shift)

    with pytest.raises(RuntimeError, match=r"coordinate 0 of point .* still near a kink"):
        testing.avoid_kinks(function, leaf(0.0), margin=2e-3)


@pytest.mark.parametrize("case", testing.cases(orders=[0, 1, 3], bounds=["zero", "dct1"]), ids=str)
def test_push_is_the_adjoint_of_pull(case):
    shape, options = [4, 3, 5][: case.ndim], (case.interpolation, case.bound, True, True)
    grid = oracle.random_grid(shape, shape, 1, case.dtype).to(case.device)
    with interpol.backend.use(case.backend):
        testing.assert_adjoint(
            lambda x: interpol.grid_pull(x, grid, *options),
            lambda y: interpol.grid_push(y, grid, shape, *options),
            torch.randn(2, *shape, dtype=case.dtype, device=case.device),
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex64], ids=str)
def test_a_wrong_adjoint_is_caught(dtype):
    grid, x = oracle.random_grid([500], [300], 0, torch.float32), torch.randn(300, dtype=dtype)

    def check(adjoint):
        testing.assert_adjoint(lambda x: interpol.grid_pull(x, grid), adjoint, x)

    check(lambda y: interpol.grid_push(y, grid, [300]))
    for factor in (-1, 1.01, math.nan):
        with pytest.raises(AssertionError, match="relative error"):
            check(lambda y, factor=factor: factor * interpol.grid_push(y, grid, [300]))
    with pytest.raises(AssertionError, match=r"shape \[300\], got \[500\]"):
        check(lambda y: y)


@compiled_kernels
def test_back_ends_are_compared_in_values_and_gradients():
    inputs = image(5, 5), leaf([0.3, 0.6, 3.1, 3.7])
    testing.assert_backends_agree(crop, inputs)

    def factor():
        return 1.01 if interpol.backend.info().active["cpu"] == "native-baseline" else 1.0

    with pytest.raises(AssertionError, match="native-baseline and torchscript differ in output 0"):
        testing.assert_backends_agree(lambda x, box: factor() * crop(x, box), inputs)
    with pytest.raises(AssertionError, match=r"differ in the gradient of inputs\[1\]"):
        testing.assert_backends_agree(
            lambda x, box: crop(x, Scaled.apply(box, factor(), 1)), inputs
        )


def test_one_back_end_is_no_comparison():
    with pytest.warns(RuntimeWarning, match="nothing to compare"):
        testing.assert_backends_agree(torch.sin, torch.ones(2, device="meta"))


def test_every_two_options_meet():
    def pairs(cases):
        rows = [(c.ndim, c.interpolation, c.bound, c.dtype, (c.backend, c.device)) for c in cases]
        return {pair for row in rows for pair in itertools.combinations(enumerate(row), 2)}

    few, every = testing.cases(), testing.cases(exhaustive=True)
    assert pairs(few) == pairs(every)
    assert len(set(map(str, few))) == len(few) < 80
    assert len(every) == 3 * 8 * 7 * 2 * len({(c.backend, c.device) for c in every})
    assert {c.backend for c in every} == set(interpol.backend.info().available) - {"native"}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: testing.gradcheck(torch.sin, torch.ones(2)), ValueError, "requires gradients"),
        (lambda: testing.avoid_kinks(torch.sin, torch.ones(2)), ValueError, "requires gradients"),
        (lambda: testing.gradcheck(torch.sin, image(2), derivatives=0), ValueError, "derivatives"),
        (
            lambda: testing.gradcheck(torch.sin, image(2), raise_exception=False),
            TypeError,
            "always",
        ),
        (lambda: testing.avoid_kinks(torch.sin, image(2), margin=0), ValueError, "margin"),
        (lambda: testing.kink_distance(torch.ones(3, 2), [4]), ValueError, "shape needs 2 sizes"),
        (lambda: testing.kink_distance([[1.0]], [4]), TypeError, "grid must be a tensor"),
        (lambda: testing.assert_backends_agree(math.sin, [1.0]), ValueError, "hold a tensor"),
        (lambda: testing.cases(backends=["gpu"]), ValueError, "unknown back ends"),
        (lambda: testing.cases(bounds="zero"), TypeError, "must be a list"),
        (lambda: testing.cases(orders=[9]), ValueError, "interpolation must be"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_importing_the_kit_imports_nothing_slow():
    script = "import sys, interpol.testing; assert not {'pytest', 'torch._dynamo'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
