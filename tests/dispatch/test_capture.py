"""TorchScript, torch.compile and torch.export. Each captured program also meets new sizes."""

import inspect
import io

import pytest
import torch
from torch.fx.experimental import _config as shape_config

import interpol
from tests.dispatch import transforms
from tests.dispatch.table import (
    DISTINCT,
    EXHAUSTIVE,
    OPERATORS,
    PULL_AND_PUSH,
    each_distinct,
    each_operator,
)
from tests.dispatch.transforms import assert_same


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def reloaded(program, io_module):
    file = io.BytesIO()
    io_module.save(program, file)
    file.seek(0)
    return io_module.load(file)


def assert_behaves(captured, op, *more):
    for extra, transform in enumerate([transforms.three_backwards, transforms.jvp, *more]):
        inputs = op.inputs(extra)
        assert_same(transform(captured, inputs), transform(op.reference, inputs))


@each_operator
def test_script(op):
    if "ndimage" in op.function.__module__:
        pytest.skip("TorchScript has no type for SciPy's arguments")
    scripted = reloaded(torch.jit.script(op.function), torch.jit)
    # A saved function forgets its defaults.
    parameters = list(inspect.signature(op.function).parameters.values())[len(op.operands) :]
    rest = [op.options.get(p.name, p.default) for p in parameters]
    assert_behaves(lambda *inputs: scripted(*inputs, *rest), op)


@each_operator
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_trace(op):
    assert_behaves(reloaded(torch.jit.trace(op.call, op.inputs()), torch.jit), op, transforms.vmap)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("example", [1, 2])
def test_a_traced_push_broadcasts_other_batches(example):
    def inputs(*batches):
        return torch.rand(batches[0], 2, 4), 3 * torch.rand(batches[1], 4, 1)

    traced = torch.jit.trace(lambda x, g: interpol.grid_push(x, g), inputs(example, example))
    for args in [inputs(3, 1), inputs(1, 3), inputs(3, 3), inputs(1, 1)]:
        assert_same(traced(*args), interpol.grid_push(*args))


@pytest.mark.parametrize(
    ("op", "strict"),
    [pytest.param(op, False, id=op.name) for op in DISTINCT]
    # Strict export is dynamo, which meets the other operators below.
    + [pytest.param(op, True, id=f"{op.name}-strict") for op in PULL_AND_PUSH],
)
def test_export(op, strict):
    shapes = op.dynamic_shapes()
    program = torch.export.export(op.module(), op.inputs(), dynamic_shapes=shapes, strict=strict)
    assert_behaves(reloaded(program, torch.export).module(), op)


@each_distinct
@shape_config.patch(use_duck_shape=False)  # Sizes that are equal by chance would share a symbol.
def test_compile_once_for_all_sizes(op):
    compiled = torch.compile(op.call, fullgraph=True, dynamic=True, backend="aot_eager")
    for extra, stance in [(1, "default"), (2, "fail_on_recompile")]:
        inputs = op.inputs(extra)
        with torch.compiler.set_stance(stance):
            actual = transforms.backward(compiled, inputs)
        assert_same(actual, transforms.backward(op.reference, inputs))


@pytest.mark.parametrize("op", PULL_AND_PUSH, ids=lambda op: op.name)
def test_compile_of_transforms(op):
    """Pull and push reach every primitive's rules."""

    def curvatures(f, inputs):
        def along(*tangents):
            return torch.func.jvp(lambda *xs: transforms.grad(f, xs), inputs, tangents)[1]

        return torch.func.vmap(along)(*(torch.stack([x, x.cos()]) for x in inputs))

    inputs = op.inputs()
    compiled = torch.compile(curvatures, fullgraph=True, backend="aot_eager")
    assert_same(compiled(op.call, inputs), curvatures(op.reference, inputs))


def test_inductor():
    chosen = PULL_AND_PUSH + [op for op in OPERATORS if EXHAUSTIVE and op not in PULL_AND_PUSH]
    calls = [op.call for op in chosen]
    inputs = [transforms.leaves(op.inputs()) for op in chosen]

    def results(outs):
        flat = [x for own in inputs for x in own]
        return outs, torch.autograd.grad(sum(map(transforms.energy, outs)), flat)

    for x in inputs[1]:  # Push hands its sizes to the kernel.
        torch._dynamo.mark_dynamic(x, 0)

    # Probing the vector units, and their headers, would take longer than all the rest.
    @torch.compile(fullgraph=True, options={"cpp.vec_isa_ok": False})
    def together(inputs):
        return [call(*own) for call, own in zip(calls, inputs, strict=True)]

    expected = [op.reference(*own) for op, own in zip(chosen, inputs, strict=True)]
    assert_same(results(together(inputs)), results(expected))
