"""The table of operators. Each module here lists its own as `OPERATORS`, one to a line."""

import torch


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
    some options in the short run of the ONNX test, whose time grows with the order. `similar`
    marks one that works much as another does.
    """

    def __init__(self, function, reference, *operands, onnx=None, similar=False, **options):
        self.similar = similar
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
LINEAR = {"interpolation": 1}
