"""Warps a photograph and a brain, undoes a warp by gradient descent, and draws the results.
Then registers two scans and a stereo pair with the `interpol` command.

The photograph, of Eileen Collins, is NASA's and comes with scikit-image. The brain is the ICBM
152 template of the Montreal Neurological Institute, and comes with nilearn. The stereo pair is
from the Middlebury 2014 data of Scharstein and others, and comes with scikit-image.
"""

import statistics
import sys
import timeit
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from nilearn.datasets import load_mni152_template
from skimage.data import astronaut, stereo_motorcycle
from torch import Tensor

import interpol
from interpol import cli, fields, io


def deformation(control: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The grid of a cubic spline displacement, from its (D, *coarse) control points."""
    step = (torch.tensor(control.shape[1:]) - 1) / (torch.tensor(shape) - 1)
    identity = interpol.identity_grid(shape)
    displacement = interpol.grid_pull(control, identity * step, "cubic", "dct2", extrapolate=True)
    return identity + displacement.movedim(0, -1)


def race(name: str, image: Tensor, grid: Tensor) -> None:
    theirs = (2 * grid / (torch.tensor(image.shape[1:]) - 1) - 1).flip(-1).contiguous()
    calls = (
        lambda: interpol.grid_pull(image, grid, extrapolate=True),
        lambda: F.grid_sample(image[None], theirs[None], align_corners=True)[0],
    )
    torch.testing.assert_close(calls[0](), calls[1](), rtol=0, atol=1e-3)
    ours, peer = (1e3 * statistics.median(timeit.repeat(f, number=1, repeat=5)) for f in calls)
    print(
        f"{name} {tuple(image.shape)}, linear: interpol {ours:.1f} ms, "
        f"F.grid_sample {peer:.1f} ms, {peer / ours:.1f} times as fast"
    )


def undo(warped: Tensor, original: Tensor) -> Tensor:
    """Fits the deformation that takes `warped` back to `original`, from coarse to fine."""
    control = torch.zeros(2, 12, 12, requires_grad=True)
    for shrink, rate, steps in (16, 2.0, 80), (8, 1.0, 80), (2, 0.3, 80):
        moving, fixed = F.avg_pool2d(warped, shrink), F.avg_pool2d(original, shrink)
        optimiser = torch.optim.Adam([control], rate)
        for _ in range(steps):
            optimiser.zero_grad()
            grid = deformation(control / shrink, fixed.shape[1:])
            loss = F.mse_loss(interpol.grid_pull(moving, grid, 2, "dct2", True), fixed)
            roughness = sum(control.diff(2, dim).square().mean() for dim in (1, 2))
            (loss + 1e-6 * roughness).backward()
            optimiser.step()
    grid = deformation(control.detach(), original.shape[1:])
    return interpol.grid_pull(warped, grid, "cubic", "dct2", True, prefilter=True)


def run(*arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    print("$ interpol", *words, flush=True)
    if cli.main(words):
        sys.exit(1)


def register_scans(folder: Path) -> None:
    """The template, and a deformed copy that is scanned obliquely, in thicker slices."""
    fixed, moving = folder / "template.nii.gz", folder / "scan.nii.gz"
    load_mni152_template(resolution=2).to_filename(fixed)
    template = io.read_image(fixed)
    geometry = template.geometry
    vectors = fields.from_bspline(7 * torch.randn(9, 9, 9, 3), geometry.shape).movedim(-1, 0)
    cos, sin = np.cos(0.25), np.sin(0.25)
    tilt = [[1, 0, 0, 4], [0, cos, -sin, -6], [0, sin, cos, 8]]
    truth = io.Transform(tilt, io.Image(vectors, geometry))
    thick = geometry.resized(spacing=(3, 1.8, 1.8))
    turn = [[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    oblique = io.Geometry.from_matrix(thick.shape, turn @ thick.matrix)
    io.write_image(io.resample(template, oblique, truth, "cubic"), moving)

    run("register", fixed, moving, "-o", folder / "brain")
    points = geometry.to_physical((template.data > template.data.max() / 2).nonzero()[::50])
    found = io.read_transform(folder / "brain" / "transform.nii.gz").to_moving(points)
    before, after = ((truth.to_moving(p) - points).norm(dim=1).mean() for p in (points, found))
    print(f"Registration took the mean error in the brain from {before:.1f} to {after:.2f} mm")


def register_stereo(folder: Path) -> None:
    *pictures, disparity = stereo_motorcycle()
    files = folder / "left.png", folder / "right.png"
    for picture, file in zip(pictures, files, strict=True):
        io.write_image(io.Image(picture.transpose(2, 0, 1), io.Geometry(disparity.shape)), file)
    run("register", *files, "-o", folder / "stereo")
    known = np.isfinite(disparity)
    x, y = io.read_image(folder / "stereo" / "transform.nii.gz").data.numpy()[:, known]
    before, after = disparity[known].mean(), np.hypot(x + disparity[known], y).mean()
    print(f"Registration took the mean error in disparity from {before:.1f} to {after:.1f} pixels")


def main(path: str) -> None:
    torch.manual_seed(0)
    print(f"Back end: {interpol.backend.info().active['cpu']}, {torch.get_num_threads()} threads")
    photo = torch.from_numpy(astronaut()).permute(2, 0, 1).contiguous() / 255
    brain = torch.tensor(load_mni152_template(resolution=1).get_fdata()).float().contiguous()[None]

    warped = []
    for name, image, size in ("Photograph", photo, 22), ("Brain", brain, 9):
        ndim = image.dim() - 1
        grid = deformation(size * torch.randn(ndim, *[6] * ndim), image.shape[1:]).contiguous()
        race(name, image, grid)
        warped.append(interpol.grid_pull(image, grid, "cubic", "dct2", True, prefilter=True))
    restored = undo(warped[0], photo)
    before, after = ((image - photo).abs().mean() for image in (warped[0], restored))
    print(f"Undoing the photograph's warp took its mean error from {before:.3f} to {after:.3f}")

    middle = brain.shape[-1] // 2
    slices = [volume[0, :, :, middle].T.flip(0) for volume in (brain, warped[1])]
    panels = {
        "Photograph": photo.permute(1, 2, 0),
        "Warped, cubic": warped[0].permute(1, 2, 0),
        "Undone by gradient descent": restored.permute(1, 2, 0),
        "MNI152": slices[0],
        "Warped in 3-d, cubic": slices[1],
    }
    figure = Figure(figsize=(14, 3.3), layout="constrained")
    row = figure.subplots(1, 5, width_ratios=[p.shape[1] / p.shape[0] for p in panels.values()])
    for axes, (title, panel) in zip(row, panels.items(), strict=True):
        axes.imshow(panel.clamp(0, 1), cmap="gray", vmin=0, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path)
    print(f"Wrote {path}")

    folder = Path(path).with_suffix("")
    folder.mkdir(exist_ok=True)
    register_scans(folder)
    register_stereo(folder)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "demo.png")
