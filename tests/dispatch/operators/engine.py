# ruff: noqa: E501

import interpol
from tests.dispatch import reference as ref
from tests.dispatch.operators import GRID, IMAGE, LINE, LINE_GRID, LINEAR, VALUES, Operator

# fmt: off
OPERATORS = [
    Operator(interpol.grid_pull, ref.grid_pull, IMAGE, GRID, interpolation=3, bound="zero", prefilter=True, fill=0.5, onnx=LINEAR),
    Operator(interpol.grid_push, ref.grid_push, VALUES, GRID, interpolation=3, bound="dct1", extrapolate=1, prefilter=True, onnx=LINEAR),
    Operator(interpol.grid_count, ref.grid_count, GRID, shape=[4, 5], interpolation=[1, 3], bound="dst2", extrapolate=2, onnx=LINEAR, similar=True),
    Operator(interpol.grid_grad, ref.grid_grad, IMAGE, GRID, interpolation=[4, 1], bound=["dft", "replicate"], extrapolate=1, onnx=LINEAR),
    Operator(interpol.grid_hess, ref.grid_hess, LINE, LINE_GRID, interpolation=5, bound="dst1", extrapolate=2, onnx={"interpolation": 2}, similar=True),
    Operator(interpol.spline_coeff_nd, ref.spline_coeff_nd, IMAGE, interpolation=4, bound="replicate", dim=1, similar=True),
]
# fmt: on
