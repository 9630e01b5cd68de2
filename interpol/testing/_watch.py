"""Runs a function and notes each place in it where a value may meet a kink."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from interpol._core.options import Options
from interpol._dispatch.internals import observing
from interpol.testing import _kinks

# Each primitive of Points: where its coordinates are, where its image is, and what it adds to nu.
_POINTS = {"gather": (1, 0, 0), "scatter": (1, 4, 0), "contract": (2, 0, 1)}
_POINTS["deform_conv"] = _POINTS["gather"]

# torch's operators with a kink at whole numbers plus an offset, at 0, and at these arguments.
_STEPS = {"floor": 0.0, "ceil": 0.0, "trunc": 0.0, "frac": 0.0, "round": 0.5}
_AT_ZERO = {"abs", "relu", "leaky_relu", "sign", "sgn"}
_AT_ARGUMENTS = {"clamp", "clamp_min", "clamp_max", "hardtanh", "minimum", "maximum"}
_AT_ARGUMENTS |= {"lt", "le", "gt", "ge"}


class Site(NamedTuple):
    """The values that meet one operator's kinks."""

    operator: str
    value: Tensor
    distance: Tensor
    tracked: Callable[[], Tensor]  # the value again, joined to the autograd graph
    is_grid: bool = False

    def describe(self, flat: int) -> str:
        index = [int(i) for i in torch.unravel_index(torch.tensor(flat), self.value.shape)]
        if not self.is_grid:
            return f"element {index} of the operand of torch.{self.operator}"
        point = ", ".join(f"{x:.7g}" for x in self.value[tuple(index[:-1])].tolist())
        return f"coordinate {index[-1]} of point {index[:-1]}, at ({point}) in voxels"


def _points_sites(name: str, args: Sequence[Any], derivatives: int) -> Iterator[Site]:
    coords, image, raised = _POINTS[name]
    o = Options(*args[next(i for i, arg in enumerate(args) if isinstance(arg, torch.dtype)) :])
    shapes = [list(getattr(args[image], "shape", args[image]))[-len(o.order) :]]
    if o.pyramid:
        shapes = args[coords + 2][:, :-1].tolist()
    for level, shape in enumerate(shapes):

        def tracked(level: int = level) -> Tensor:
            mine = args[coords].chunk(len(shapes), -2)[level] if o.pyramid else args[coords]
            return _kinks.voxels(mine, shapes[level], o)

        x = tracked().clone()
        yield Site(
            name, x, _kinks.distances(x, shape, o, o.nu + raised + derivatives), tracked, True
        )


def _torch_sites(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Site]:
    if not (args and isinstance(args[0], Tensor) and args[0].is_floating_point()):
        return
    x, dtype = args[0], kwargs.get("dtype") or args[0].dtype

    def site(tracked: Callable[[], Tensor], distance: Callable[[Tensor], Tensor]) -> Site:
        value = tracked().to(torch.float64, copy=True)
        return Site(name, value, distance(value), tracked)

    if name == "_to_copy" and not (dtype.is_floating_point or dtype.is_complex):
        name = "trunc"
    if name in _STEPS:
        yield site(lambda: x, lambda value: _kinks.to_lattice(value, _STEPS[name]))
    elif name in ("remainder", "fmod"):
        yield site(lambda: x / args[1], _kinks.to_lattice)
    elif name in _AT_ZERO:
        yield site(lambda: x, torch.abs)
    elif name in _AT_ARGUMENTS:
        # The dispatcher leaves out trailing arguments that have their default values.
        limits = [*args[1:], *[-1, 1][len(args) - 1 :]] if name == "hardtanh" else args[1:]
        for limit in limits:
            if limit is not None:
                yield site(lambda limit=limit: x - limit, torch.abs)  # type: ignore[misc]


def watch(function: Callable[..., Any], inputs: Sequence[Any], derivatives: int) -> list[Site]:
    sites: list[Site] = []

    def note(operator: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        namespace, name = operator.split(".")[0].split("::")
        if namespace == "interpol" and name in _POINTS:
            sites.extend(_points_sites(name, args, derivatives))
        elif namespace == "aten":
            sites.extend(_torch_sites(name.removesuffix("_"), args, kwargs))

    with torch.enable_grad(), observing(note):
        function(*inputs)
    return sites


def travel(sites: list[Site], runs: list[list[Site]]) -> list[Tensor]:
    """How far each value moves at most, from one run to some others."""
    result = [torch.zeros_like(site.value) for site in sites]
    for run in runs:
        # A run that crosses a kink may go another way from there on.
        for i, (site, other) in enumerate(zip(sites, run, strict=False)):
            if (site.operator, site.value.shape) != (other.operator, other.value.shape):
                break
            result[i] = torch.fmax(result[i], (other.value - site.value).abs())
    return result
