"""ONNX export gives standard operators only, and onnxruntime computes the same values."""

import pytest
import torch

from tests.transforms.table import OPERATORS, each_operator
from tests.transforms.transforms import assert_same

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


@each_operator
def test_export_for_any_size(op):
    example = op.inputs(dtype=torch.float32)
    run = exported(op.module().eval(), example, dynamic_shapes=op.dynamic_shapes())
    for extra in (0, 2):
        assert_runs(run, op, extra)


def test_a_program_that_was_exported_earlier():
    op = OPERATORS[1]
    program = torch.export.export(op.module(), op.inputs(dtype=torch.float32))
    assert "interpol.scatter" in str(program.graph)
    assert_runs(exported(program, optimize=True), op, 0)
