"""The engine's operators on ragged batches, and the seam that lets them in."""

import inspect
import pickle

import pytest
import torch
from torch.testing import assert_close

import interpol
from interpol import nested
from interpol.nested import NestedTensor, nested_tensor
from tests.nested.test_nested import assert_holds
from tests.nested.test_nested_functions import SIZES, alone, assert_same_gradients, images

ON_FIELDS = [
    interpol.grid_pull,
    interpol.grid_push,
    interpol.grid_grad,
    interpol.grid_hess,
    interpol.warp,
    interpol.warp_push,
]
ON_MATRICES = [interpol.affine_pull, interpol.affine_push]
OPTIONS = {"interpolation": 3, "bound": "dct2", "extrapolate": True}


def fields():
    """They reach past every edge, where padding would show."""
    data = [14 * torch.rand(*size, 2) - 2 for size in SIZES]
    return nested_tensor(data, torch.float64, requires_grad=True)


@pytest.mark.parametrize("function", ON_FIELDS + ON_MATRICES)
def test_each_image_keeps_its_edges(function):
    batch, coords = images(), fields() if function in ON_FIELDS else images(2, 1)[..., :3]

    def call(x, g):
        return function(x, g, prefilter=True, **OPTIONS)

    assert_same_gradients(call(batch, coords), alone(call, batch, coords), [*batch, *coords])


def test_an_edge_is_the_images_own():
    batch = nested_tensor([torch.tensor([[1.0, 2.0]]), torch.tensor([[1.0, 2.0, 3.0, 4.0]])])
    out = interpol.pull(batch, torch.tensor([[3.0]]), bound="replicate", extrapolate=True)
    assert [t.item() for t in out] == [2, 4]


def test_count_and_a_shape_for_each_component():
    batch, grid, shapes = images(), fields(), [(3, 4), (6, 2), (5, 8)]
    pushed = interpol.grid_push(batch, grid, shapes, **OPTIONS)
    counts = interpol.grid_count(grid=grid, shape=shapes, **OPTIONS)
    for i, shape in enumerate(shapes):
        assert_close(pushed[i], interpol.grid_push(batch[i], grid[i], shape, **OPTIONS))
        assert_close(counts[i], interpol.grid_count(grid[i], shape, **OPTIONS)[None])
    assert interpol.grid_count(grid, [3, 4]).size() == (3, 1, 3, 4)


@pytest.mark.parametrize("function", [interpol.grid_pull, interpol.affine_pull])
@pytest.mark.parametrize("lead", [(), (1,), (3,)])
def test_a_dense_operand_is_shared_or_split(function, lead):
    # Every axis has the batch's length, so only the rank can tell which is meant.
    tail = (3, 3, 2) if function is interpol.grid_pull else (3, 3)
    image, coords = torch.randn(3, 3, 3, 3), 2 * torch.rand(3, *tail)
    dense = (2 * torch.rand(*lead, *tail)).requires_grad_()
    actual = function(NestedTensor(list(image)), dense)
    assert_same_gradients(actual, function(image, dense), dense)
    dense = torch.randn(*lead, 3, 3, 3, requires_grad=True)
    actual = function(dense, NestedTensor(list(coords)))
    assert_same_gradients(actual, function(dense, coords), dense)


def test_components_with_no_channels_or_with_batch_axes():
    labels, grid = [torch.randint(9, size) for size in SIZES], 4 * torch.rand(3, 3, 2)
    expected = [interpol.grid_pull(t, grid) for t in labels]
    assert_holds(interpol.grid_pull(NestedTensor(labels), grid), expected)
    clips, grids = [torch.randn(3, 2, *size) for size in SIZES], 4 * torch.rand(3, 4, 4, 2)
    expected = [interpol.grid_pull(t, grids) for t in clips]
    assert_holds(interpol.grid_pull(NestedTensor(clips), grids), expected)


def test_resize():
    batch, shapes = images(), [(3, 4), (12, 2), (5, 8)]
    expected = alone(lambda x: interpol.resize(x, 1.5, interpolation=3), batch)
    assert_same_gradients(interpol.resize(batch, 1.5, interpolation=3), expected, batch.unbind())
    expected = [interpol.resize(t, shape=s) for t, s in zip(batch, shapes, strict=True)]
    assert_holds(interpol.resize(image=batch, shape=shapes), expected)
    assert interpol.resize(batch, [[1, 2], [2, 1], [3, 3]]).nested_size(3) == (18, 6, 15)
    assert len(interpol.resize(batch[:0], 2)) == 0


def test_errors():
    batch, grid = images(), fields()
    for args, error, message in [
        ((batch, grid[:2]), RuntimeError, "nested operands .* length 3 and length 2"),
        ((batch, torch.rand(2, 4, 4, 2)), RuntimeError, r"the batch axes .* \[2, 4, 4, 2\]"),
        ((batch, grid.to("meta")), ValueError, r"in component \[0\]: input is on cpu"),
        ((batch, None), TypeError, ".* grid must be a tensor"),
        ((batch, grid, 1, 0, 0, False, batch), TypeError, "argument 6 is shared"),
    ]:
        with pytest.raises(error, match="^grid_pull: " + message):
            interpol.grid_pull(*args)
    with pytest.raises(TypeError, match="grid"):
        interpol.grid_pull(batch)


def test_the_seam_leaves_the_operators_as_they_were():
    function = interpol.warp
    assert list(inspect.signature(function).parameters)[:2] == ["input", "displacement"]
    assert function.__doc__.startswith("`grid_pull` on")
    assert pickle.loads(pickle.dumps(function)) is function

    def caller(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        return interpol.warp(x, u, bound="dft")

    args = torch.randn(4), torch.rand(4, 1)
    assert_close(torch.jit.script(caller)(*args), caller(*args))


def test_operators_do_not_share_a_limit_on_recompiling():
    args = torch.randn(4), torch.rand(4, 1)
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=1):
        for function in (interpol.grid_pull, interpol.warp):
            assert_close(
                torch.compile(function, fullgraph=True, backend="eager")(*args), function(*args)
            )


def test_compiled_code_runs_ragged_calls_eagerly():
    """Calls with like arguments must not share a compiled frame, and with it one function."""

    def pipeline(x):
        return nested.map(torch.Tensor.sub, interpol.resize(x * 2, 2), 2)

    torch.compiler.reset()
    batch = images()
    assert_holds(torch.compile(pipeline, backend="eager")(batch), pipeline(batch))


def test_map_runs_a_compiled_function():
    graphs, batch = [], images()
    compiled = torch.compile(lambda x: x.sin(), backend=lambda g, _: graphs.append(g) or g)
    assert_holds(nested.map(compiled, batch), batch.sin())
    assert graphs
