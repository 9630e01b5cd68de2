"""Finite differences that step round kinks, and explain a failure.

Whether a value can reach a kink is measured by running the function, never by its gradients,
which are the thing in doubt.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError

from interpol.testing._kinks import check_derivatives
from interpol.testing._tensors import Noise, as_tuple, differentiable, replaced, varying
from interpol.testing._watch import Site, travel, watch

_Function = Callable[..., Any]
_ATTEMPTS = 50
_PROBES = 3  # random directions, since one alone may happen to leave a value where it is
_STILL = 1e-6  # a value that moves less than this share of a step only shows rounding


class _StuckError(RuntimeError):
    pass


def _movable(inputs: Sequence[Any]) -> list[int]:
    return [i for i in varying(inputs) if not inputs[i].is_complex()]


def _near_kinks(
    function: _Function, inputs: Sequence[Any], derivatives: int, margin: float
) -> list[tuple[Site, Tensor]]:
    """The sites where a change of about `margin` in the inputs reaches a kink, each with a mask."""
    sites, runs = watch(function, inputs, derivatives), []
    noise = Noise()  # The same directions each time, so that a value that has passed stays so.
    for _ in range(_PROBES):
        moves = {i: inputs[i] + margin * noise.like(inputs[i]) for i in _movable(inputs)}
        runs.append(watch(function, replaced(inputs, moves), derivatives))
    pairs = zip(sites, travel(sites, runs), strict=True)
    masks = [(site, (site.distance <= reach) & (reach > _STILL * margin)) for site, reach in pairs]
    return [(site, mask) for site, mask in masks if mask.any()]


def _causes(site: Site, mask: Tensor, tensors: list[Tensor], noise: Noise) -> list[Tensor]:
    """Which elements the masked values depend on: all of them, if autograd cannot tell."""
    with contextlib.suppress(RuntimeError), torch.enable_grad():
        value = site.tracked()
        seed = noise.like(value) * mask
        grads = torch.autograd.grad(value, tensors, seed, retain_graph=True, materialize_grads=True)
        if any(grad.any() for grad in grads):
            return [grad != 0 for grad in grads]
    return [torch.ones_like(t, dtype=torch.bool) for t in tensors]


def avoid_kinks(
    function: _Function,
    inputs: Tensor | Sequence[Any],
    *,
    derivatives: int = 1,
    margin: float = 1e-4,
) -> tuple[Any, ...]:
    """Inputs near the given ones, at which ``function(*inputs)`` is smooth.

    It follows the inputs that require gradients, through any code, to the coordinates that
    interpol samples at and to torch's clamps, roundings and comparisons. Elements that put a value
    on a kink move by some tens of ``margin``; the rest stay. The given tensors are not changed.

    Args:
        derivatives: how many derivatives of the function must be continuous.
        margin: how large a change of the inputs must still not reach a kink.

    Raises:
        RuntimeError: if no such inputs were found.
    """
    check_derivatives("avoid_kinks", derivatives, 0)
    if not 0 < margin < math.inf:
        raise ValueError(f"avoid_kinks: margin must be positive and finite, got {margin}")
    given, noise = as_tuple(inputs), Noise()
    if not varying(given):
        raise ValueError("avoid_kinks: no input requires gradients, so there is nothing to move")
    movable = _movable(given)
    moved = replaced(given, {i: given[i] for i in movable})
    for attempt in range(1, _ATTEMPTS + 1):
        near = _near_kinks(function, moved, derivatives, margin)
        if not near:
            return moved
        causes = [_causes(*pair, [moved[i] for i in movable], noise) for pair in near]
        moves = {}
        for i, masks in zip(movable, zip(*causes, strict=True), strict=True):
            elsewhere = given[i] + 5 * attempt * margin * noise.like(given[i])
            moves[i] = torch.where(torch.stack(masks).any(0), elsewhere, moved[i])
        moved = replaced(given, moves)
    site, mask = near[0]
    raise _StuckError(
        f"avoid_kinks: {site.describe(int(mask.flatten().nonzero()[0]))} is still near a kink "
        f"after {_ATTEMPTS} attempts; use fewer points, or a margin under {margin:g}"
    )


def _backward(function: _Function, inputs: Sequence[Any], noise: Noise) -> tuple[_Function, Any]:
    """The function's backward pass, whose inputs are the function's and then the cotangents."""
    count, wanted = len(inputs), varying(inputs)

    def backward(*given: Any) -> tuple[Tensor, ...]:
        args = list(given)
        for i in set(wanted) - set(varying(given)):  # The check of forward mode detaches them.
            args[i] = args[i].clone().requires_grad_()
        outs, tensors = differentiable(function(*args[:count])), [args[i] for i in wanted]
        grads = torch.autograd.grad(
            outs, tensors, args[count:], create_graph=True, allow_unused=True
        )
        return tuple(grad for grad in grads if grad is not None)

    cotangents = (noise.like(out).requires_grad_() for out in differentiable(function(*inputs)))
    return backward, (*inputs, *cotangents)


def _nudged(inputs: Sequence[Any], i: int, flat: int, step: float) -> tuple[Any, ...]:
    x = inputs[i].detach().clone(memory_format=torch.contiguous_format)
    x.view(-1)[flat] += step
    return replaced(inputs, {i: x})


def _worst(function: _Function, inputs: Sequence[Any], eps: float) -> tuple[Any, ...] | None:
    """The element whose gradient is furthest from its finite difference: (i, flat, both values)."""
    noise, movable, outs = Noise(), _movable(inputs), differentiable(function(*inputs))
    weights = [noise.like(out) for out in outs]
    if not (outs and movable):
        return None

    def scalar(args: Sequence[Any]) -> Any:
        pairs = zip(differentiable(function(*args)), weights, strict=True)
        return sum((out * weight).real.sum() for out, weight in pairs)

    grads = torch.autograd.grad(
        scalar(inputs), [inputs[i] for i in movable], materialize_grads=True
    )
    worst, found = 1e-5, None
    for i, grad in zip(movable, grads, strict=True):
        for flat, analytical in enumerate(grad.flatten().tolist()):
            up, down = (scalar(_nudged(inputs, i, flat, step)).item() for step in (eps, -eps))
            numerical = (up - down) / (2 * eps)
            error = abs(analytical - numerical) / (1 + abs(numerical))
            if not error <= worst:
                worst, found = (
                    math.inf if math.isnan(error) else error,
                    (i, flat, analytical, numerical),
                )
    return found


def _verdict(
    function: _Function, inputs: Sequence[Any], i: int, flat: int, derivatives: int, eps: float
) -> str:
    """Whether a finite difference in one element crosses a kink."""
    sites = watch(function, inputs, derivatives)
    runs = [watch(function, _nudged(inputs, i, flat, step), derivatives) for step in (eps, -eps)]
    moved = []
    for site, reach in zip(sites, travel(sites, runs), strict=True):
        (which,) = (reach.flatten() > _STILL * eps).nonzero(as_tuple=True)
        if len(which):
            nearest = (site.distance / reach).flatten()[which].min(0)
            moved.append((float(nearest.values), int(which[nearest.indices]), site))
    if not moved:
        return "It moves no sample and lies on no kink, so the gradient is wrong."
    steps, at, site = min(moved, key=lambda entry: entry[0])
    if steps <= 1:
        return f"It moves {site.describe(at)}, which lies on a kink: the check means nothing there."
    return (
        f"It moves {site.describe(at)}, which is not on a kink (the nearest is "
        f"{float(site.distance.flatten()[at]):.3g} away), so the gradient is wrong."
    )


def _explain(
    function: _Function,
    inputs: Sequence[Any],
    checked: _Function,
    args: Any,
    level: int,
    eps: float,
) -> str:
    worst = _worst(checked, args, eps)
    if worst is None:
        return "The backward pass agrees with finite differences in every real input."
    i, flat, analytical, numerical = worst
    index = [int(k) for k in torch.unravel_index(torch.tensor(flat), args[i].shape)]
    name = f"inputs[{i}]" if i < len(inputs) else f"cotangent {i - len(inputs)}"
    text = (
        f"The worst element is {index} of {name}, which is {args[i].flatten()[flat].item():.7g}: "
        f"autograd gives {analytical:.6g} and finite differences {numerical:.6g}."
    )
    if i >= len(inputs):
        return f"{text} A cotangent lies on no kink, so the gradient is wrong."
    return f"{text} {_verdict(function, inputs, i, flat, level, eps)}"


def gradcheck(
    function: _Function,
    inputs: Tensor | Sequence[Any],
    *,
    derivatives: int = 1,
    move: bool = True,
    eps: float = 1e-6,
    **options: Any,
) -> bool:
    """``torch.autograd.gradcheck``, away from kinks and with a failure explained.

    Args:
        inputs: the function's arguments. Those that require gradients are checked, and should
            be float64.
        derivatives: 2 also checks the backward pass's own gradients, 3 theirs, and so on.
        move: whether to call `avoid_kinks` first.
        eps, options: as for torch's, whose tolerances stay the defaults.

    Returns:
        True.

    Raises:
        AssertionError: naming the worst element, the point that it moves, and whether that lies
            on a kink.
    """
    check_derivatives("gradcheck", derivatives, 1)
    if "raise_exception" in options:
        raise TypeError("gradcheck: a failure always raises, so raise_exception is not an option")
    inputs, noise = as_tuple(inputs), Noise()
    if not varying(inputs):
        raise ValueError("gradcheck: no input requires gradients, so there is nothing to check")
    with torch.enable_grad():
        if move:
            # If this fails the check may still pass, and if not it will name the kink.
            with contextlib.suppress(_StuckError):
                inputs = avoid_kinks(function, inputs, derivatives=derivatives, margin=20 * eps)
        checked, args = function, inputs
        for level in range(1, derivatives + 1):
            if level > 1:
                if not differentiable(checked(*args)):
                    break
                checked, args = _backward(checked, args, noise)
            try:
                torch.autograd.gradcheck(checked, args, eps=eps, **options)
            except GradcheckError as error:
                reason = _explain(function, inputs, checked, args, level, eps)
                first = str(error).splitlines()[0].rstrip(",")
                raise AssertionError(f"derivative {level}: {first}\n{reason}") from error
    return True
