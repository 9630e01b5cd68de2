"""Small calls with which a compiled back end checks itself against the twin."""

import math
from typing import Any

import torch
from torch import Tensor

from interpol._backends import twin
from interpol._core import codes
from interpol._core.options import FilterOptions, Options, OverlapOptions
from interpol._core.tables import TableOptions

Case = tuple[Any, ...]  # The name of a back end's method, and its arguments.


def _noise(*shape: int, scale: float = 1.0) -> Tensor:
    """From 0 to `scale`, without touching torch's random state."""
    count = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64, device="cpu")
    return ((count * count * 0.618034).frac() * scale).float().view(shape)


def points(method: str, source: int = codes.GRID, count: int = 150) -> Case:
    """32 channels last: four threads share a point, and many points share a voxel."""
    o = Options(torch.float32, [1, 1], [codes.ZERO, codes.DCT2], [count], source=source)
    image, values = _noise(2, 3, 32).permute(2, 0, 1), _noise(count, 32).t()
    coords = _noise(count, 2, scale=3) - 0.5 if source == codes.GRID else _noise(2, 2, scale=0.02)
    operands: dict[str, Case] = {
        "gather": (image, coords, None, None),
        "scatter": (values, coords, None, None, [32, 2, 3]),
        "vote": ((3 * image[:2]).int(), coords, None),
    }
    given = operands.get(method, (image, values, coords, None, None, [True, False]))
    return method, *given, o._replace(dtype=given[0].dtype)


def prefilter(*shape: int, order: int = 3, dtype: torch.dtype = torch.float32) -> Case:
    return "prefilter", _noise(*shape).to(dtype), FilterOptions(dtype, [order], [codes.DFT], [-2])


def tables(result: int, boxes: bool = False) -> Case:
    maps, values = _noise(2, 5, 4, 6), _noise(2, 5, 7, 9)
    taps = [] if boxes else [_noise(1, m, 2, scale=n).long() for m, n in ((7, 4), (9, 6))]
    weights = [_noise(*t.shape) for t in taps if result <= codes.WEIGHTS]
    axes = 2 if boxes else 0
    o = TableOptions(
        dtype=torch.float32,
        result=result,
        shape=[7, 9],
        size=list(maps.shape) if result == codes.SOURCE else [],
        order=[1] * axes,
        bound=[codes.ZERO] * axes,
        anchor=[codes.AT_EDGES] * axes,
        per=[1.0] * axes,
        filter=codes.POINT if boxes else codes.GIVEN,
    )
    sources = [] if result == codes.SOURCE else [maps]
    given = values if result in (codes.SOURCE, codes.WEIGHTS) else None
    return "tables", sources, given, None, None, taps, weights, [_noise(2)] * axes, o


def suppress() -> Case:
    corners = _noise(150, 2, scale=40)
    boxes = torch.cat([corners, corners + 10], 1)
    return "suppress", boxes, _noise(150), None, OverlapOptions(torch.int64, 0.3)


def _moved(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    return [_moved(v, device) for v in value] if type(value) in (list, tuple) else value


def compare(backend: Any, case: Case, device: torch.device | str) -> None:
    """Raises AssertionError if the back end's result is not the twin's."""
    method, *arguments = case
    expected = getattr(twin.UNSCRIPTED, method)(*arguments)
    got = _moved(getattr(backend, method)(*_moved(arguments, device)), "cpu")
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-3)
