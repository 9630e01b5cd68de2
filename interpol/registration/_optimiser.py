"""L-BFGS, with what torch's lacks: a preconditioner, and a bound on the step."""

import math
from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

_MEMORY, _HALVINGS, _PATIENCE = 10, 5, 3


def _dot(a: Tensor, b: Tensor) -> float:
    return float(torch.dot(a.reshape(-1), b.reshape(-1)))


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
        q = q * (sy / _dot(y, solve(y)))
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
    solve: Callable[[Tensor], Tensor] = lambda gradient: gradient,
) -> tuple[Tensor, list[float]]:
    """The best x found, and the loss at the start and after each step.

    No entry of x moves by more than `reach` at a time. It stops when several steps in a row have
    a root mean square under `tolerance`. `solve` is a guess at the inverse Hessian, to any scale.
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
        for _ in range(_HALVINGS):
            leaf, loss = evaluate(x + length * direction)
            if loss.item() < losses[-1] + 1e-4 * length * min(slope, 0):
                break
            length /= 3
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
        still = still + 1 if float(step.square().mean().sqrt()) < tolerance else 0
        if still == _PATIENCE:
            break
    return x, losses
