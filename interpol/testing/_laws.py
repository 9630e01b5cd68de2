"""Checks that need no finite differences, and so hold in any precision."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from interpol import backend
from interpol.testing._cases import backends_for
from interpol.testing._tensors import Noise, as_tuple, differentiable, varying


def _wide(x: Tensor) -> Tensor:
    return x.detach().cpu().flatten().to(torch.complex128)


def assert_adjoint(
    forward: Callable[[Tensor], Tensor],
    adjoint: Callable[[Tensor], Tensor],
    input: Tensor,
    *,
    rtol: float | None = None,
) -> None:
    """Checks that ``<forward(x), y> == <x, adjoint(y)>``, for ``x = input`` and several ``y``.

    ``rtol`` is relative to the root sum of squares of the products in the two sums. By default it
    is 64 times the precision of float64 or float32, and 4 times that of a half type.
    """
    out, noise = forward(input), Noise()
    for _ in range(3):
        y = noise.like(out)
        back = adjoint(y)
        if back.shape != input.shape:
            raise AssertionError(
                f"adjoint must give the input's shape {list(input.shape)}, got {list(back.shape)}"
            )
        eps = max(torch.finfo(t.dtype).eps for t in (out, back))
        left, right = _wide(out).conj() * _wide(y), _wide(input).conj() * _wide(back)
        error, scale = (left.sum() - right.sum()).abs(), torch.cat([left, right]).norm()
        allowed = (64 if eps < 1e-6 else 4) * eps if rtol is None else rtol
        if not error <= allowed * scale:
            sums = [(t if out.is_complex() else t.real).sum().item() for t in (left, right)]
            raise AssertionError(
                f"<forward(x), y> is {sums[0]:.9g} but <x, adjoint(y)> is {sums[1]:.9g}: "
                f"a relative error of {error / scale:.2g}, where {allowed:.2g} is allowed"
            )


def _results(function: Callable[..., Any], inputs: Sequence[Any]) -> dict[str, Any]:
    result, noise, wanted = function(*inputs), Noise(), varying(inputs)
    named = {f"output {i}": out for i, out in enumerate(as_tuple(result))}
    if wanted and (outs := differentiable(result)):
        tensors, seeds = [inputs[i] for i in wanted], [noise.like(out) for out in outs]
        grads = torch.autograd.grad(outs, tensors, seeds, retain_graph=True, materialize_grads=True)
        named |= {f"the gradient of inputs[{i}]": g for i, g in zip(wanted, grads, strict=True)}
    return named


def assert_backends_agree(
    function: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Compares ``function(*inputs)``, and its gradients, on each back end with TorchScript's.

    The back ends are those that run here on the device of the first tensor. If there is only one,
    it warns. The tolerances are those of ``torch.testing.assert_close``.
    """
    inputs = as_tuple(inputs)
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if not tensors:
        raise ValueError("assert_backends_agree: inputs must hold a tensor, to tell the device")
    others = [name for name in backends_for(tensors[0].device.type) if name != "torchscript"]
    if not others:
        message = f"only the TorchScript back end runs on {tensors[0].device}: nothing to compare"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    with backend.use("torchscript"):
        expected = _results(function, inputs)
    for name in others:
        with backend.use(name):
            actual = _results(function, inputs)
        for what, value in expected.items():
            try:
                torch.testing.assert_close(
                    actual[what], value, rtol=rtol, atol=atol, equal_nan=True
                )
            except AssertionError as error:
                raise AssertionError(f"{name} and torchscript differ in {what}: {error}") from None
