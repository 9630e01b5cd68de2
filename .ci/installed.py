"""Checks an installed wheel, with no extras and no checkout."""

import sys
from pathlib import Path

import torch

import interpol

package = Path(interpol.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "_sources/cuda/common/point.h").exists()
print(interpol.backend.info())
assert interpol.backend.info().active["cpu"].startswith("native")

torch.manual_seed(0)
image = torch.randn(2, 3, 30, 40, requires_grad=True)
for name in "native", "torchscript":
    with interpol.backend.use(name):
        out = interpol.grid_pull(image, interpol.identity_grid((30, 40)), "cubic", prefilter=True)
    torch.testing.assert_close(out, image)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), image)[0], torch.ones_like(image))
assert interpol.ops.roi_align(image, [torch.tensor([[2.0, 2, 9, 9]])], 2).shape == (1, 3, 2, 2)
plane = interpol.resize(torch.rand(8, 8), shape=[48, 48], interpolation=3)
found = interpol.registration.register(plane[:, 2:42], plane[:, :40], model="rigid").displacement
assert abs(found[..., 1].mean() - 2) < 0.1
print(f"The wheel runs beside torch {torch.__version__}.")
