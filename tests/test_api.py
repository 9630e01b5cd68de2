"""Shapes, types, options and errors of the public functions."""

import enum
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interpol
from interpol.bounds import BoundType, ExtrapolateType
from interpol.splines import InterpolationType
from tests import oracle

f16, f32, f64 = torch.float16, torch.float32, torch.float64


@pytest.mark.parametrize(
    ("image", "grid", "out"),
    [
        ((4, 5), (2, 3, 2), (2, 3)),
        ((4, 5), (6, 2, 3, 2), (6, 1, 2, 3)),
        ((7, 4, 5), (2, 3, 2), (7, 2, 3)),
        ((7, 4, 5), (6, 2, 3, 2), (6, 7, 2, 3)),
        ((3, 1, 7, 4, 5), (6, 2, 3, 2), (3, 6, 7, 2, 3)),
    ],
)
def test_shapes(image, grid, out):
    image, grid = torch.ones(image), torch.ones(grid)
    for _ in range(2):  # The second call repeats a remembered launch.
        assert interpol.grid_pull(image, grid).shape == out
        assert interpol.grid_grad(image, grid).shape == (*out, 2)
        assert interpol.grid_push(image[..., :2, :3], grid, (4, 5)).shape == (*out[:-2], 4, 5)
        assert interpol.grid_count(grid).shape == ((2, 3) if grid.dim() == 3 else (6, 1, 2, 3))


def test_batches_broadcast_both_ways(engine):
    image = torch.randn(3, 1, 2, 5, 6, dtype=f64, requires_grad=True)
    grid = oracle.random_grid([4, 3, 2], (5, 6), 0).requires_grad_()
    out = engine.grid_pull(image, grid, 2)
    assert_close(out, torch.stack([oracle.pull(image[:, 0], g, 2, "zero") for g in grid], 1))
    copied = engine.grid_pull(image.repeat(1, 4, 1, 1, 1), grid.repeat(3, 1, 1, 1, 1), 2)
    cotangent = torch.randn_like(out)
    assert_close(*(torch.autograd.grad(t, (image, grid), cotangent) for t in (out, copied)))


def test_a_broadcast_operand_is_not_copied():
    # A copy of either would take 4 TB.
    image = torch.tensor(3.0).expand(1, 1, 10**6, 10**6)
    with interpol.backend.use("native"):
        assert interpol.grid_pull(image, torch.ones(5, 1, 1, 2)).flatten().tolist() == [3.0] * 5


def test_push_broadcasts_spatial_axes(engine):
    values, grid = torch.randn(2, 1, 5, dtype=f64), oracle.random_grid([4, 1], (4, 5), 0)
    expected = oracle.push(values.expand(2, 4, 5), grid.expand(4, 5, 2), (4, 5), 1, "zero")
    assert_close(engine.grid_push(values, grid), expected)


@pytest.mark.parametrize(
    ("image", "grid", "order", "out"),
    [
        (f32, f64, 1, f64),
        (f64, f32, 1, f64),
        (f32, f64, 0, f32),
        (f16, f32, 1, f16),
        (f16, f64, 3, f16),
        (f16, f16, 3, f16),
        (f32, f16, 1, f32),
        (f32, torch.int64, 1, f32),
        (f64, torch.uint8, 3, f64),
        (torch.complex64, f64, 1, torch.complex128),
    ],
)
def test_types(engine, image, grid, order, out):
    image, grid = torch.arange(6.0).to(image), torch.tensor([[2], [3]], dtype=grid)
    assert_close(engine.grid_pull(image, grid, order), torch.tensor([2.0, 3]).to(out))
    pushed = engine.grid_push(image[2:4], grid, [6], max(order, 1))
    assert_close(pushed.sum(), torch.tensor(5.0).to(out if order else f64))


def test_every_spelling_of_the_options():
    image, grid = torch.randn(5, 6), oracle.random_grid([4, 4], (5, 6), 1, f32)
    expected = interpol.grid_pull(image, grid, [3, 3], [3, 3], 2)
    foreign = enum.Enum("Foreign", {"cubic": 3}).cubic
    orders = [
        3,
        "CUBIC",
        "third",
        InterpolationType.cubic,
        foreign,
        np.int64(3),
        (3,),
        [3, "cubic", 0],
        np.array([3, 3]),
    ]
    for order in orders:
        for bound in (
            "dct2",
            "Reflect",
            "reflection",
            "neumann",
            BoundType.reflect,
            [BoundType.dct2],
        ):
            assert torch.equal(
                interpol.grid_pull(image, grid, order, bound, ExtrapolateType.hist), expected
            )
    assert torch.equal(
        interpol.grid_pull(image, grid, extrapolate=np.True_),
        interpol.grid_pull(image, grid, extrapolate=1),
    )


def test_enum_members_are_accepted_by_name():
    image, grid = torch.randn(9), oracle.random_grid([20], (9,), 3, f32)
    for argument, members in ("interpolation", InterpolationType), ("bound", BoundType):
        for name, member in members.__members__.items():
            results = [
                interpol.pull(image, grid, extrapolate=True, **{argument: v})
                for v in (name, member.value)
            ]
            assert torch.equal(*results)


IMAGE, GRID = torch.ones(2, 1, 4, 5), torch.ones(2, 4, 5, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: interpol.pull(IMAGE, GRID, 8), ValueError, "interpolation must be 0 to 7.*got 8"),
        (lambda: interpol.pull(IMAGE, GRID, 1.5), ValueError, "interpolation.*got 1.5"),
        (lambda: interpol.pull(IMAGE, GRID, []), ValueError, "interpolation.*empty"),
        (lambda: interpol.pull(IMAGE, GRID, 1, "edge"), ValueError, "bound.*replicate.*'edge'"),
        (lambda: interpol.pull(IMAGE, GRID, 1, 0, 3), ValueError, "extrapolate must be 0 to 2"),
        (lambda: interpol.pull(IMAGE, GRID, fill=None), TypeError, "fill must be a real number"),
        (lambda: interpol.pull(IMAGE, torch.ones(3, 4, 5, 2)), ValueError, r"batch.*\[2\].*\[3\]"),
        (lambda: interpol.pull(IMAGE, torch.ones(5, 2)), ValueError, r"grid must be.*\[5, 2\]"),
        (lambda: interpol.pull(IMAGE, torch.ones(5, 0)), ValueError, "D >= 1"),
        (lambda: interpol.pull(torch.ones(4), GRID), ValueError, "input needs 2 spatial axes"),
        (lambda: interpol.pull(IMAGE.numpy(), GRID), TypeError, "input must be a tensor"),
        (lambda: interpol.pull(IMAGE, GRID.cfloat()), TypeError, "grid must be real"),
        (lambda: interpol.pull(IMAGE, GRID.to("meta")), ValueError, "on cpu and grid on meta"),
        (lambda: interpol.push(IMAGE[..., :3], GRID), ValueError, r"spatial.*\[4, 3\].*\[4, 5\]"),
        (lambda: interpol.push(IMAGE, GRID, [4]), ValueError, "shape needs 2 sizes"),
        (lambda: interpol.push(IMAGE, GRID, [4, -1]), ValueError, "0 or more"),
        (lambda: interpol.push(IMAGE, GRID, [4.0, 5]), TypeError, "shape must hold integers"),
        (lambda: interpol.spline_coeff(IMAGE, 3, dim=4), ValueError, "dim must be -4 to 3"),
        (lambda: interpol.spline_coeff_nd(IMAGE, 3, dim=5), ValueError, "0 to 4, got 5"),
        (lambda: interpol.spline_coeff(IMAGE.long(), 3, inplace=True), TypeError, "floating"),
        (lambda: interpol.affine_grid(torch.eye(4), (2, 2)), ValueError, r"mat must.*\[4, 4\]"),
        (lambda: interpol.add_identity_grid(torch.ones(5, 2)), ValueError, "disp must be"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_repeated_call_reads_its_own_operands_and_options(engine):
    for _ in range(2):
        image, grid = torch.randn(6, 6, dtype=f64), oracle.random_grid([6, 6], (6, 6))
        for view in image, image.T:
            for order in 1, [1, 2]:
                assert_close(
                    engine.grid_pull(view, grid, order), oracle.pull(view, grid, order, "zero", 0)
                )
                assert_close(
                    engine.grid_push(view, grid, None, order),
                    oracle.push(view, grid, (6, 6), order, "zero", 0),
                )


def test_grids():
    identity = interpol.identity_grid((3, 4))
    assert identity.dtype == f32
    assert identity[2, 3].tolist() == [2, 3]
    assert interpol.identity_grid([3], torch.int64).tolist() == [[0], [1], [2]]
    displacement = torch.randn(5, 3, 4, 2)
    expected = displacement + identity
    assert torch.equal(interpol.add_identity_grid(displacement), expected)
    assert interpol.add_identity_grid_(displacement) is displacement
    assert torch.equal(displacement, expected)
    assert interpol.add_identity_grid(torch.zeros(3000, 1, dtype=f16))[2999].item() == 2999

    matrices = torch.randn(5, 3, 3, dtype=f64)
    expected = torch.einsum("bij,hwj->bhwi", matrices[:, :2, :2], identity.double())
    expected += matrices[:, None, None, :2, 2]
    assert_close(interpol.affine_grid(matrices, (3, 4)), expected)
    assert_close(interpol.affine_grid(matrices[0, :2], (3, 4)), expected[0])


def test_import_paths():
    assert interpol.__version__.count(".") == 2
    assert interpol.api.grid_pull is interpol.pull is interpol.grid_pull
    assert (interpol.push, interpol.count) == (interpol.grid_push, interpol.grid_count)
    assert interpol.backend.jitfields is False
    assert all(hasattr(interpol, name) for name in interpol.__all__)


def test_importing_and_calling_are_silent_and_load_nothing_heavy():
    script = """
import sys, torch, interpol
interpol.pull(torch.ones(3, requires_grad=True), torch.ones(1, 1), 3, prefilter=True).backward()
assert not {"torch._dynamo", "torch.onnx", "scipy", "cupy", "pytest"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)
