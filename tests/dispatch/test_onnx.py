"""ONNX export gives standard operators only, and onnxruntime computes the same values."""

import pytest
import torch

import interpol
from interpol._backends.twin import prefilter
from tests import oracle
from tests.dispatch import reference
from tests.dispatch.operators import GRID, LINE, LINE_GRID, Module, Operator
from tests.dispatch.table import EXHAUSTIVE, THOROUGH, each_distinct
from tests.dispatch.test_primitives import each_call, each_primitive
from tests.dispatch.transforms import assert_same

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def exported(model, *args, **options):
    """The model as a function that runs in onnxruntime."""
    # The optimiser only tidies the graph, and is slow.
    options = {"optimize": False, **options}
    proto = torch.onnx.export(model, *args, dynamo=True, verbose=False, **options).model_proto
    assert {node.domain for node in proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    def run(*inputs):
        feed = {arg.name: x.numpy() for arg, x in zip(session.get_inputs(), inputs, strict=True)}
        return [torch.from_numpy(out) for out in session.run(None, feed)]

    return run


def assert_runs(run, op, extra):
    inputs = op.inputs(extra, torch.float32)
    assert_same(run(*inputs), [op.reference(*(x.double() for x in inputs)).float()], 1e-4)


@each_distinct
def test_operator(op):
    op = op if EXHAUSTIVE else op.for_onnx or op
    shapes = op.dynamic_shapes() if EXHAUSTIVE else None
    run = exported(op.module().eval(), op.inputs(dtype=torch.float32), dynamic_shapes=shapes)
    for extra in (0, 2) if EXHAUSTIVE else (0,):
        assert_runs(run, op, extra)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="2.10 loses a decomposed constant")
def test_an_earlier_program_with_free_sizes():
    options = {"interpolation": 2, "bound": "dct1", "prefilter": True}
    op = Operator(interpol.grid_pull, reference.grid_pull, LINE, LINE_GRID, **options)
    example = op.inputs(dtype=torch.float32)
    program = torch.export.export(op.module(), example, dynamic_shapes=op.dynamic_shapes())
    assert "interpol.prefilter" in str(program.graph)
    run = exported(program, optimize=True)
    for extra in (-1, 0, 2):
        assert_runs(run, op, extra)


@pytest.mark.parametrize("bound", range(7))
@pytest.mark.parametrize("order", range(2, 8))
def test_the_prefilter_for_a_free_length(order, bound):
    for n in (1, 2, 5, 40):
        inverse = oracle.axis_matrix(range(n), n, order, oracle.BOUNDS[bound]).inverse()
        eye = torch.eye(n, dtype=torch.float64)
        assert_same(prefilter.iterate(eye, -2, order, bound, False), inverse, 1e-12)
        assert_same(prefilter.iterate(eye, -1, order, bound, True), inverse, 1e-12)


@pytest.mark.skipif(not EXHAUSTIVE, reason="slow")
@each_primitive
@each_call
def test_the_primitives_options(call, primitive):
    """In float64, since the record says so."""
    run = exported(Module(getattr(call, primitive)).eval(), call.inputs(primitive))
    inputs = call.inputs(primitive)
    assert_same(run(*inputs), [getattr(call, "plain_" + primitive)(*inputs)], 1e-6)


@pytest.mark.skipif(not THOROUGH, reason="slow")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32], ids=str)
def test_labels_half_precision_and_wild_coordinates(dtype):
    image, grid = torch.randint(4, (2, 1, 4, 5)).to(dtype), GRID(0).float()
    grid[0, :, 0, 0] = torch.tensor([torch.nan, torch.inf, -1e20])
    model = Module(lambda x, g: interpol.grid_pull(x, g, 1, ["replicate", "dft"], True)).eval()
    (out,) = exported(model, (image, grid))(image, grid)
    torch.testing.assert_close(out, model(image, grid), equal_nan=True)
