"""A covering set of Points calls: each option is in some case, and each case mixes several."""

import math
from dataclasses import dataclass, field

import torch

from interpol._core import codes as c
from interpol._core.options import Options, shapes_of

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
HARD = [math.nan, math.inf, -math.inf, 1e20, -1e20, 3e9, -0.5, 0.5, 1.5, 2.0, 0.0]


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def reversed_strides(tensor):
    axes = list(reversed(range(tensor.dim())))
    return tensor.permute(axes).contiguous().permute(axes)


@dataclass
class Case:
    primitives: str
    shape: tuple  # of the image
    order: list
    bound: list
    points: tuple = (7, 5)
    options: dict = field(default_factory=dict)
    dtype: torch.dtype = F32
    coords: torch.dtype = F32
    weight: torch.dtype | None = None
    index: list | None = None
    layout: object = torch.clone
    wanted: tuple | None = None
    stored: torch.dtype | None = None  # of an image of intensities

    def _coordinates(self, o, rows):
        ndim = len(self.order)
        if o.source >= c.MATRIX:
            # In eighths, so that no rounding moves a point past a kink.
            matrix = torch.randint(-6, 7, (rows, ndim, len(self.points) + 1)) / 8
            matrix[..., -1] += 1
            if o.source == c.PROJECTIVE:  # The last points lie behind the horizon.
                divisor = torch.tensor([-0.1237] * len(self.points) + [1])
                return torch.cat([matrix, divisor.expand(rows, 1, -1)], 1)
            return matrix if o.units == c.VOXELS else matrix / 4
        x = torch.rand(rows, *self.points, ndim, dtype=F64)
        if o.units != c.VOXELS or o.source == c.DISPLACEMENT:
            x = 1.4 * x - 0.2 if o.units == c.FRACTIONS else 4 * x - 2
        else:
            reach = 3 if ndim < 4 else 0.3
            x = x * (torch.tensor(self.shape[-ndim:]) - 1 + 2 * reach) - reach
        hard = [v for v in HARD if o.fold <= c.CLAMP or not 1e9 < abs(v) < math.inf]
        x.view(-1)[torch.randperm(x.numel())[: len(hard)]] = torch.tensor(hard, dtype=F64)
        return x

    def arguments(self, primitive):
        """What the back ends' method of that name takes."""
        o = Options(self.dtype, self.order, self.bound, list(self.points), **self.options)
        rows = self.shape[0] if self.index is None or o.pyramid else len(self.index)
        index = None if self.index is None else torch.tensor(self.index).view(len(self.index), -1)
        coords = self.layout(self._coordinates(o, rows).to(self.coords))
        if primitive == "vote":
            labels = torch.randint(-2, 3, self.shape) * 0x0101010101010101
            return self.layout(labels.to(self.dtype)), coords, index, o
        image = torch.randn(self.shape, dtype=F64)
        if self.stored:
            image = torch.randint(torch.iinfo(self.stored).min, 128, self.shape)
        image = self.layout(image.to(self.stored or self.dtype))
        weight = self.weight and self.layout(torch.randn(rows, *self.points).to(self.weight))
        if primitive == "gather":
            return image, coords, weight, index, o
        sizes = (None if t is None else list(t.shape) for t in (image, coords, weight, index))
        values = self.layout(torch.randn(shapes_of(o, *sizes).values, dtype=F64).to(self.dtype))
        if primitive == "scatter":
            return values, coords, weight, index, list(self.shape), o._replace(fill=0.0)
        wanted = list(self.wanted or (True, weight is not None))
        return image, values, coords, weight, index, wanted, o


ALL = "gather scatter contract"
CASES = {
    "trilinear": Case(
        f"{ALL} gradients", (2, 2, 5, 6, 7), [1] * 3, [c.ZERO] * 3, (4, 5, 9), {"margin": 0.55}
    ),
    "perspective": Case(
        f"{ALL} gradients",
        (2, 2, 5, 6),
        [1, 2],
        [c.DCT2, c.DFT],
        options={"source": c.PROJECTIVE, "margin": 1e20},
    ),
    "pyramid": Case(
        "gather scatter contract gradients",
        (2, 32, 26),
        [1, 1],
        [c.ZERO] * 2,
        (9, 6),
        {"pyramid": True, "units": c.FRACTIONS, "reduce": True},
        weight=F32,
        index=[[4, 5, 6], [2, 3, 0]],
        layout=channels_last,
    ),
    "pyramid-with-a-bad-level": Case(
        "gather",
        (1, 1, 30),
        [2, 0, 3],
        [c.DCT2] * 3,
        (20, 3),
        {"pyramid": True, "units": c.EDGES, "margin": 0.55},
        coords=F64,
        index=[[2, 3, 4, 6], [2, 2, 2, 23], [1, 1, 5, 0]],
    ),
    "photograph": Case(
        "gather",
        (2, 4, 5, 6),
        [c.KEYS] * 2,
        [c.ZERO] * 2,
        options={"channels_last": True, "fill": 9.0},
        dtype=torch.uint8,
        stored=torch.uint8,
        layout=channels_last,
    ),
    "slopes-of-bytes": Case(
        "gather contract", (1, 2, 9), [1], [c.DCT1], coords=F64, stored=torch.int8
    ),
    "wide-half-rois": Case(
        ALL,
        (3, 64, 5, 6),
        [1, 1],
        [c.ZERO, c.REPLICATE],
        (3, 2, 4),
        {"reduce": True, "fill": 2.5},
        dtype=F16,
        weight=F32,
        index=[2, 0, 7, 2],
        layout=channels_last,
    ),
    "slopes-of-displacements": Case(
        ALL,
        (2, 3, 6, 4),
        [3, 0],
        [c.DST1, c.DCT2],
        options={"nu": 1, "source": c.DISPLACEMENT, "round_up": True},
        dtype=F64,
        coords=F64,
        weight=F64,
        layout=reversed_strides,
    ),
    "third-derivatives": Case(
        ALL,
        (1, 2, 3, 9),
        [2, 5],
        [c.ZERO, c.DST2],
        options={"nu": 3, "fill": -1.5},
        coords=F64,
    ),
    "keys-matrix": Case(
        ALL,
        (2, 20, 6, 5),
        [c.KEYS] * 2,
        [c.REPLICATE] * 2,
        (3, 5, 6),
        {"source": c.MATRIX, "units": c.EDGES, "fold": c.REFLECT},
        weight=BF16,
        layout=channels_last,
    ),
    "affine": Case(
        "contract",
        (2, 1, 5, 6, 4),
        [1, 2, 1],
        [c.DCT1, c.ZERO, c.DFT],
        (4, 9, 5),
        {"source": c.MATRIX, "margin": 0.05},
    ),
    "weights-alone": Case(
        "contract",
        (2, 2, 9),
        [6],
        [c.ZERO],
        options={"fill": 3.0, "margin": 1.0, "closed": True},
        dtype=BF16,
        coords=BF16,
        weight=BF16,
        wanted=(False, True),
    ),
    "short-axes": Case("gather", (2, 17, 1, 2, 3), [7, 4, 3], [c.DCT1, c.DFT, c.DST1]),
    "nan-fill": Case("gather", (1, 1, 4, 5), [1, 2], [c.ZERO] * 2, options={"fill": math.nan}),
    "mirrored-nearest": Case(
        "gather",
        (2, 1, 4, 5),
        [0, 0],
        [c.ZERO] * 2,
        options={"units": c.CENTRES, "fold": c.MIRROR},
        coords=F16,
    ),
    "wrapped": Case("gather", (1, 1, 6), [3], [c.DCT1], options={"fold": c.WRAP, "nu": 2}),
    "clamped-4d": Case(
        "gather", (1, 2, 3, 4, 2, 3), [1] * 4, [c.DCT2] * 4, options={"fold": c.CLAMP, "nu": 1}
    ),
    "8d": Case("gather scatter", (1, 1, *[2, 3] * 4), [1, 0, 0, 1] * 2, [*range(7), 0]),
    "labels": Case(
        "vote", (2, 2, 5, 6, 4), [1] * 3, [c.ZERO] * 3, options={"fill": 9.0}, dtype=torch.uint8
    ),
    "signed-labels": Case(
        "vote",
        (2, 16, 5, 6),
        [3, 2],
        [c.DST1, c.DFT],
        dtype=torch.int64,
        index=[1, -1, 0],
        layout=channels_last,
    ),
    "nearest-labels": Case(
        "vote", (1, 1, 7), [0], [c.DST2], options={"fill": -4.0, "margin": 2.0}, dtype=torch.int16
    ),
}
CALLS = [(name, p) for name, case in CASES.items() for p in case.primitives.split()]


def assert_same(got, expected, real=None):
    """Equal to within a few roundings of the largest element, NaN for NaN."""
    if isinstance(got, tuple):
        for a, b in zip(got, expected, strict=True):
            assert_same(a, b, real)
    elif got.is_floating_point() and got.numel():
        scale = max(float(expected.nan_to_num(0, 0, 0).abs().max()), 1)
        atol = 32 * torch.finfo(real or (F64 if got.dtype == F64 else F32)).eps * scale
        rtol = torch.finfo(got.dtype).eps
        torch.testing.assert_close(got, expected, rtol=rtol, atol=atol, equal_nan=True)
    else:
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
