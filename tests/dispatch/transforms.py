"""Each transform takes a function and its inputs, and gives tensors to compare.

Results are compared by value, since a wrong binding passes opcheck and gives silent zeros.
"""

import torch
import torch.autograd.forward_ad as fw
from torch import func
from torch.utils.checkpoint import checkpoint


def assert_same(actual, expected, tolerance=1e-9):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_device=False)


def probe(like, phase=0.0):
    """A fixed direction with no structure."""
    steps = torch.arange(like.numel(), dtype=like.dtype, device=like.device)
    return (steps * 1.7 + phase).cos().reshape(like.shape)


def probes(inputs, phase=0.0):
    return tuple(probe(x, phase + i) for i, x in enumerate(inputs))


def leaves(inputs):
    return tuple(x.detach().requires_grad_() for x in inputs)


def energy(out):
    """Not linear, so that each derivative depends on all the lower ones."""
    return (out / 4 + probe(out)).sin().sum()


def loss(f):
    return lambda *inputs: energy(f(*inputs))


def _every(inputs):
    return tuple(range(len(inputs)))


def _slice(f, inputs):
    """f on a plane through the inputs, and the plane's origin. It keeps Jacobians small."""
    moves = list(zip(inputs, probes(inputs), probes(inputs, 0.9), strict=True))
    return lambda t: f(*(x + t[0] * u + t[1] * v for x, u, v in moves)), inputs[0].new_zeros(2)


def backward(f, inputs):
    inputs = leaves(inputs)
    out = f(*inputs)
    return out, torch.autograd.grad(energy(out), inputs)


def three_backwards(f, inputs):
    inputs, results = leaves(inputs), []
    scalar = energy(f(*inputs))
    for phase in range(3):
        results.append(torch.autograd.grad(scalar, inputs, create_graph=True))
        scalar = sum((g * v).sum() for g, v in zip(results[-1], probes(inputs, phase), strict=True))
    return results


def batched_backward(f, inputs):
    inputs = leaves(inputs)
    out = f(*inputs)
    return torch.autograd.grad(out, inputs, torch.stack(probes([out] * 2)), is_grads_batched=True)


def duals(f, inputs):
    """A tangent on each input in turn."""
    results = []
    for i, x in enumerate(inputs):
        with fw.dual_level():
            out = f(*inputs[:i], fw.make_dual(x, probe(x)), *inputs[i + 1 :])
            results.append(tuple(fw.unpack_dual(out)))
    return results


def duals_through_backward(f, inputs):
    with fw.dual_level():
        inputs = tuple(map(fw.make_dual, leaves(inputs), probes(inputs)))
        return [fw.unpack_dual(g).tangent for g in torch.autograd.grad(loss(f)(*inputs), inputs)]


def backward_through_duals(f, inputs):
    inputs = leaves(inputs)
    with fw.dual_level():
        out, tangent = fw.unpack_dual(f(*map(fw.make_dual, inputs, probes(inputs))))
    return torch.autograd.grad(energy(out + tangent), inputs)


def grad(f, inputs):
    return func.grad(loss(f), _every(inputs))(*inputs)


def jvp(f, inputs):
    return func.jvp(f, inputs, probes(inputs))


def _stacked(x, dim):
    return torch.stack([x, 0.9 * x, 0.7 * x], dim)


def vmap(f, inputs):
    """Over all the inputs, then over the last axis of each one alone."""
    results = [func.vmap(f)(*(_stacked(x, 0) for x in inputs))]
    for i, x in enumerate(inputs):
        dims = tuple(-1 if j == i else None for j in _every(inputs))
        results.append(func.vmap(f, dims)(*inputs[:i], _stacked(x, -1), *inputs[i + 1 :]))
    return results


def vmap_of_vmap(f, inputs):
    inner = func.vmap(f, (0, *[None] * (len(inputs) - 1)))
    inputs = _stacked(inputs[0], 0), *inputs[1:]
    return func.vmap(lambda last: inner(*inputs[:-1], last))(_stacked(inputs[-1], 0))


def vmap_of_grad(f, inputs):
    return vmap(lambda *xs: grad(f, xs), inputs)


def grad_of_vmap(f, inputs):
    return grad(lambda *xs: sum(vmap(f, xs)), inputs)


def jacrev(f, inputs):
    return func.jacrev(f, _every(inputs))(*inputs)


def jacfwd(f, inputs):
    return func.jacfwd(f, _every(inputs))(*inputs)


def hessian(f, inputs):
    g, origin = _slice(loss(f), inputs)
    return func.hessian(g)(origin)


def _nested(*transforms):
    def run(f, inputs):
        g, origin = _slice(loss(f), inputs)
        for transform in reversed(transforms):
            g = transform(g)
        return g(origin)

    run.__name__ = "_of_".join(transform.__name__ for transform in transforms)
    return run


def functionalize(f, inputs):
    return func.functionalize(f)(*inputs)


def checkpointed(f, inputs):
    return three_backwards(lambda *xs: checkpoint(f, *xs, use_reentrant=False), inputs)


def checkpointed_reentrant(f, inputs):
    inputs = leaves(inputs)
    energy(checkpoint(f, *inputs, use_reentrant=True)).backward()
    return [x.grad for x in inputs]


def inference_mode(f, inputs):
    with torch.inference_mode():
        return f(*leaves(inputs)), f(*(x.clone() for x in inputs))


AUTOGRAD = [backward, three_backwards, checkpointed, checkpointed_reentrant, inference_mode]
FORWARD = [duals, duals_through_backward, backward_through_duals]
THIRD = [_nested(*[func.jacfwd] * 3), _nested(func.jacrev, func.jacfwd, func.jacrev)]
FUNC = [grad, jvp, vmap, vmap_of_vmap, vmap_of_grad, grad_of_vmap, jacrev, jacfwd, hessian]
ALL = [*AUTOGRAD, *FORWARD, *FUNC, *THIRD, batched_backward, functionalize]
