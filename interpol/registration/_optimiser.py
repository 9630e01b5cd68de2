"""L-BFGS, with what torch's lacks: a preconditioner, and a bound on the step."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from interpol.registration._compare import LossFunction
from interpol.registration._pyramid import Pair

_MEMORY, _HALVINGS, _PATIENCE = 10, 5, 3


class Stage(NamedTuple):
    """What to fit, and for how long."""

    model: str
    loss: str | LossFunction
    iterations: int | None = None
    report: Callable[[float], None] = lambda loss: None

    @property
    def blind(self) -> bool:
        """Whether the loss assumes nothing of the intensities, so that agreement can judge it."""
        return self.loss in ("lcc", "mi")

    def steps(self, pair: Pair, most: int) -> int:
        """A large level starts close to its answer, and each of its steps is dear."""
        return self.iterations or (20 if pair.voxels > 1 << 18 else most)


def _dot(a: Tensor, b: Tensor) -> float:
    return float(torch.dot(a.reshape(-1), b.reshape(-1)))


def _size(step: Tensor) -> float:
    return math.sqrt(_dot(step, step) / step.numel())


def _direction(
    gradient: Tensor, pairs: deque[tuple[Tensor, Tensor, float]], solve: Callable[[Tensor], Tensor]
) -> Tensor:
    q, alphas = -gradient, []
    for s, y, sy in reversed(pairs):
        alphas.append(_dot(s, q) / sy)
        q.sub_(y, alpha=alphas[-1])
    q = solve(q)
    if pairs:
        _, y, sy = pairs[-1]
        q *= sy / _dot(y, solve(y))
    for (s, y, sy), alpha in zip(pairs, reversed(alphas), strict=True):
        q.add_(s, alpha=alpha - _dot(y, q) / sy)
    return q


def minimise(
    objective: Callable[[Tensor], Tensor],
    x: Tensor,
    iterations: int,
    tolerance: float,
    reach: float,
    report: Callable[[float], None],
    solve: Callable[[Tensor], Tensor],
) -> tuple[Tensor, list[float]]:
    """The best x found, and the loss at the start and after each step.

    No entry of x moves by more than `reach` at a time. It stops when several steps in a row have
    a root mean square under `tolerance`, or before a much smaller one. `solve` is a guess at the
    inverse Hessian, to any scale.
    """

    def evaluate(x: Tensor) -> tuple[Tensor, Tensor]:
        leaf = x.detach().requires_grad_()
        return leaf, objective(leaf)

    leaf, loss = evaluate(x)
    (gradient,) = torch.autograd.grad(loss, leaf)
    losses, still = [loss.item()], 0
    if not math.isfinite(losses[0]):
        raise ValueError(f"register: the loss is {losses[0]}")
    pairs: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_MEMORY)
    for _ in range(iterations):
        direction = _direction(gradient, pairs, solve)
        largest = float(direction.abs().max())
        if not 1e-30 < largest < math.inf:
            break
        length = min(1.0, reach / largest) if pairs else reach / 4 / largest
        slope = _dot(gradient, direction)
        if len(pairs) > 1 and length * _size(direction) < tolerance / 4:
            break
        for _ in range(_HALVINGS):
            leaf, loss = evaluate(x + length * direction)
            if loss.item() < losses[-1] + 1e-4 * length * min(slope, 0):
                break
            length /= 3
            if length * _size(direction) < tolerance / 8:
                return x, losses
        else:
            if not pairs:
                break
            pairs.clear()
            continue
        (new,) = torch.autograd.grad(loss, leaf)
        step, change = leaf.detach() - x, new - gradient
        if (curvature := _dot(step, change)) > 1e-4 * float(step.norm() * change.norm()) > 0:
            pairs.append((step, change, curvature))
        x, gradient = leaf.detach(), new
        losses.append(loss.item())
        report(losses[-1])
        still = still + 1 if _size(step) < tolerance else 0
        if still == _PATIENCE:
            break
    return x, losses
