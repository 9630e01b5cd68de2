"""The operators that every test in this folder runs on. A new operator joins with a line."""

# ruff: noqa: E501

import os

import pytest
import torch

import interpol
from tests.transforms import reference as ref
from tests.transforms import resampling as more

# The long run: ONNX with every option and free sizes, and 200 seeds for the gradchecks.
THOROUGH = os.environ.get("INTERPOL_TEST_THOROUGH") == "1"


def uniform(*shape, low=-1.0, high=1.0):
    """Makes a float64 operand. Axes given as strings, such as "4", grow with `extra`."""

    def make(extra):
        sizes = [int(n) + extra if isinstance(n, str) else n for n in shape]
        return low + (high - low) * torch.rand(sizes, dtype=torch.float64)

    make.dynamic = [axis for axis, n in enumerate(shape) if isinstance(n, str)]
    return make


class Operator:
    """`function(*operands, **options)`, and a plain-torch `reference` with the same arguments.

    Every operand is differentiated. Put any other tensor among the options. `onnx` replaces
    some options in the short run of the ONNX test, whose time grows with the order.
    """

    def __init__(self, function, reference, *operands, onnx=None, **options):
        self.function, self.operands, self.options = function, operands, options
        self.for_onnx = onnx and Operator(function, reference, *operands, **options | onnx)
        self.name = function.__name__
        self.call = lambda *inputs: function(*inputs, **options)
        self.reference = lambda *inputs: reference(*inputs, **options)

    def inputs(self, extra=0, dtype=torch.float64):
        return tuple(make(extra).to(dtype) for make in self.operands)

    def module(self):
        return Module(self.call)

    def dynamic_shapes(self):
        """For exporting `module()`. It is an error if one of these axes turns out to be fixed."""
        axes = (dict.fromkeys(make.dynamic, torch.export.Dim.DYNAMIC) for make in self.operands)
        return (tuple(axes),)


class Module(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, *inputs):
        return self.call(*inputs)


LINE, LINE_GRID = uniform("2", 2, "5"), uniform("2", "4", 1, low=-1, high=5)
IMAGE, GRID = uniform("2", 2, "4", "5"), uniform("2", "3", "2", 2, low=-0.7, high=3.7)
VALUES = uniform("2", 2, "3", "2")
FIELD, MATRIX = uniform("2", "3", "2", 2), uniform("2", 2, 3, low=-0.2, high=0.6)
PLANE, MIRROR = uniform("4", "5"), {"order": 3, "mode": "mirror"}
LINEAR = {"interpolation": 1}

# fmt: off
OPERATORS = [
    Operator(interpol.grid_pull, ref.grid_pull, IMAGE, GRID, interpolation=3, bound="zero", prefilter=True, fill=0.5, onnx=LINEAR),
    Operator(interpol.grid_push, ref.grid_push, VALUES, GRID, interpolation=3, bound="dct1", extrapolate=1, prefilter=True, onnx=LINEAR),
    Operator(interpol.grid_count, ref.grid_count, GRID, shape=[4, 5], interpolation=[1, 3], bound="dst2", extrapolate=2, onnx=LINEAR),
    Operator(interpol.grid_grad, ref.grid_grad, IMAGE, GRID, interpolation=[4, 1], bound=["dft", "replicate"], extrapolate=1, onnx=LINEAR),
    Operator(interpol.grid_hess, ref.grid_hess, LINE, LINE_GRID, interpolation=5, bound="dst1", extrapolate=2, onnx={"interpolation": 2}),
    Operator(interpol.spline_coeff_nd, ref.spline_coeff_nd, IMAGE, interpolation=4, bound="replicate", dim=1),
    Operator(interpol.warp, more.warp, IMAGE, FIELD, interpolation=2, bound="dct2", extrapolate=1, onnx=LINEAR),
    Operator(interpol.warp_push, more.warp_push, VALUES, FIELD, interpolation=2, bound="dft", extrapolate=1, onnx=LINEAR),
    Operator(interpol.affine_pull, more.affine_pull, IMAGE, MATRIX, interpolation=3, bound="zero", extrapolate=1, onnx=LINEAR),
    Operator(interpol.affine_push, more.affine_push, IMAGE, MATRIX, interpolation=2, bound="dct1", extrapolate=1, onnx=LINEAR),
    Operator(more.sample, more.plain_sample, IMAGE, GRID, uniform("2", "3", "2"), interpolation=3, onnx=LINEAR),
    Operator(more.apply_tables, more.plain_apply_tables, LINE, uniform("2", "3", 2)),
    Operator(interpol.resize, more.resize, IMAGE, factor=1.5, anchor="e", interpolation=3, bound="dct2", onnx=LINEAR),
    Operator(interpol.restrict, more.restrict, IMAGE, shape=[3, 2], anchor="e", interpolation=1),
    Operator(more.grid_sample, more.plain_grid_sample, IMAGE, MATRIX, mode="bicubic", onnx={"mode": "bilinear"}),
    Operator(interpol.functional.interpolate, more.interpolate, IMAGE, size=[9, 3], mode="bicubic"),
    Operator(interpol.ndimage.map_coordinates, more.map_coordinates, PLANE, uniform(2, "3", "2", high=4), **MIRROR, onnx={"order": 1}),
    Operator(interpol.ndimage.affine_transform, more.affine_transform, PLANE, uniform(2, 3, high=0.6), **MIRROR, onnx={"order": 1}),
    Operator(interpol.ndimage.shift, more.shift, PLANE, uniform(2), **MIRROR, onnx={"order": 1}),
    Operator(interpol.ndimage.zoom, more.zoom, PLANE, zoom=2, **MIRROR, onnx={"order": 1}),
    Operator(interpol.ndimage.rotate, more.rotate, PLANE, uniform(low=10, high=80), reshape=False, **MIRROR, onnx={"order": 1}),
    Operator(interpol.ndimage.spline_filter, more.spline_filter, PLANE, output=None),
]
# fmt: on

each_operator = pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)
