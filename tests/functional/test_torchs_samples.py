"""The sample inputs with which torch tests its own functions, run on interpol.functional."""

import warnings

import pytest
import torch
from torch.testing import assert_close

from interpol import functional

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Building the table calls deprecated functions.
    from torch.testing._internal.common_methods_invocations import op_db

# Slopes reach 18, and each library places a sample up to 700 pixels out to within 1e-4 in float32.
TOLERANCES = {torch.float32: 3e-3, torch.float64: 1e-9, torch.bfloat16: 0.04, torch.uint8: 0}
OURS = {f"nn.functional.{name}": getattr(functional, name) for name in functional.__all__}
CASES = [
    pytest.param(info, dtype, id=f"{info.full_name}-{dtype}")
    for info in op_db
    if info.name in OURS
    for dtype in TOLERANCES
    if info.supports_dtype(dtype, "cpu")
]


def test_torch_has_samples():
    assert {"interpolate", "grid_sample"} <= {case.values[0].name.split(".")[-1] for case in CASES}


@pytest.mark.parametrize(("info", "dtype"), CASES)
def test_values_and_gradients(info, dtype):
    wide = dtype in (torch.float32, torch.float64)
    samples = list(info.reference_inputs("cpu", dtype))
    assert samples
    for sample in samples:
        args, what = (sample.input, *sample.args), sample.summary()
        leaves = [a.requires_grad_() for a in args if torch.is_tensor(a) and wide]
        ours = OURS[info.name](*args, **sample.kwargs)
        if dtype == torch.bfloat16:  # Torch's coordinates would have 8 bits.
            args = [a.float() if torch.is_tensor(a) else a for a in args]
        theirs = info(*args, **sample.kwargs)
        assert ours.dtype == dtype, what
        tolerance = TOLERANCES[dtype]
        close = {"atol": tolerance, "rtol": tolerance / 8, "msg": lambda m, w=what: f"{m}\n{w}"}
        assert_close(ours.to(theirs.dtype), theirs, **close)
        if wide:
            cotangent = torch.randn_like(theirs)
            grads = [torch.autograd.grad(out, leaves, cotangent) for out in (ours, theirs)]
            for a, b in zip(*grads, strict=True):  # A grid's gradient grows with the image's size.
                scale = max(float(b.abs().max()) / 9, 1) if b.numel() else 1
                # The slope jumps where float32's rounding moves a point past a pixel's centre.
                jumps = (a - b).abs() > scale * tolerance
                few = dtype == torch.float32 and jumps.sum() <= 2e-5 * jumps.numel()
                assert_close(a.where(~(jumps & few), b) / scale, b / scale, **close)
