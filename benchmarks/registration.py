"""The accuracy and time of registration with default settings, beside elastix and ANTs.

The brain is the ICBM 152 template of the Montreal Neurological Institute, from nilearn. The
stereo pair is the Middlebury motorcycle of Scharstein and others, from scikit-image.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import interpol
from benchmarks.harness import Row
from interpol import fields, io
from interpol.registration import register


class Case(NamedTuple):
    fixed: io.Image
    moving: io.Image
    truth: Tensor  # (*shape, 3), in voxels
    inside: Tensor

    def error(self, displacement: Tensor) -> float:
        """The mean inside the brain, in millimetres."""
        voxels = (displacement - self.truth).norm(dim=-1)[self.inside].mean()
        return float(voxels * self.fixed.geometry.spacing[0])


def _smooth_noise(random: np.random.Generator, shape: tuple[int, ...], sigma: float) -> Tensor:
    from scipy.ndimage import gaussian_filter

    noise = gaussian_filter(random.standard_normal(shape), sigma, mode="wrap")
    return torch.from_numpy(noise / noise.std()).float()


def _random_warp(random: np.random.Generator, inside: Tensor, mm: float) -> Tensor:
    """5 mm on average in the brain: noise smoothed over 24 mm, and a fifth as much over 8 mm."""
    parts = [
        _smooth_noise(random, inside.shape, 24 / mm)
        + _smooth_noise(random, inside.shape, 8 / mm) / 5
        for _ in range(3)
    ]
    field = torch.stack(parts, -1)
    return field * (5 / mm / field.norm(dim=-1)[inside].mean())


def _rigid_offset(random: np.random.Generator, shape: torch.Size, mm: float) -> Tensor:
    """20 degrees about a random axis through the centre, and 15 mm in a random direction."""
    from scipy.spatial.transform import Rotation

    axis, shift = (v / np.linalg.norm(v) for v in random.standard_normal((2, 3)))
    change = Rotation.from_rotvec(20 * axis, degrees=True).as_matrix() - np.eye(3)
    matrix = np.column_stack([change, 15 / mm * shift - change @ (np.array(shape) - 1) / 2])
    return interpol.affine_grid(torch.from_numpy(matrix).float(), list(shape))


def brain_case(seed: int, mm: int = 2, rigid: bool = False, inverted: bool = False) -> Case:
    """The template is the moving image. The fixed one is its warp, under a bias. Both are noisy."""
    from nilearn.datasets import load_mni152_brain_mask, load_mni152_template

    random = np.random.default_rng(seed)
    template = torch.tensor(load_mni152_template(mm).get_fdata()).float().contiguous()
    mask = torch.tensor(load_mni152_brain_mask(mm).get_fdata()).float()
    template /= template.max()
    truth = _rigid_offset(random, mask.shape, mm) if rigid else _random_warp(random, mask > 0, mm)
    assert fields.jacobian_determinant(truth).min() > 0
    inside = interpol.warp(mask, truth) > 0.5
    bias = _smooth_noise(random, mask.shape, 40 / mm)
    fixed = interpol.warp(template, truth, "cubic", prefilter=True)
    fixed = (1 - fixed if inverted else fixed) * (1 + 0.05 * bias)
    noise = 0.01 * torch.from_numpy(random.standard_normal((2, *mask.shape))).float()
    geometry = io.Geometry(mask.shape, mm)
    return Case(
        io.Image(fixed + noise[0], geometry), io.Image(template + noise[1], geometry), truth, inside
    )


def _ours(case: Case, **options: object) -> tuple[float, float, int]:
    start = time.perf_counter()
    displacement = register(case.fixed, case.moving, **options).displacement
    seconds = time.perf_counter() - start
    return case.error(displacement), seconds, _folds(displacement)


def _folds(displacement: Tensor) -> int:
    return int((fields.jacobian_determinant(displacement) <= 0).sum())


def run_peer(name: str, folder: str, mm: float = 1) -> dict[str, float]:
    """In a process of its own, since each peer brings its own build of ITK."""
    script = Path(__file__).with_name("registration_peers.py")
    command = [sys.executable, script, name, folder, str(mm), str(torch.get_num_threads())]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    outcome = json.loads(Path(folder, "outcome.json").read_text())
    if "missing" in outcome:
        raise ModuleNotFoundError(name=outcome["missing"])
    return outcome


def _peer(name: str, case: Case) -> tuple[float, float, int]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "images.npy"), torch.stack([case.fixed.data, case.moving.data]))
        outcome = run_peer(name, folder, case.fixed.geometry.spacing[0])
        displacement = torch.from_numpy(np.load(Path(folder, "displacement.npy")))
    return case.error(displacement), outcome["seconds"], _folds(displacement)


def _mean(runs: list[tuple[float, float, int]]) -> dict[str, float]:
    errors, seconds, folds = zip(*runs, strict=True)
    return {"worst mm": max(errors), "s": statistics.mean(seconds), "folds": sum(folds)}


def _error_row(
    name: str, peer: str, runs: list[tuple[float, float, int]], bar: float | None
) -> Row:
    return Row(name, peer, statistics.mean(run[0] for run in runs), "mm", bar, True, _mean(runs))


def brain(seeds: int = 3, mm: int = 2) -> Iterator[Row]:
    """Each peer is run on the same cases, with as many threads."""
    cases = [brain_case(seed, mm) for seed in range(seeds)]
    ours = [_ours(case) for case in cases]
    yield _error_row("brain, mean error", "", ours, 0.70)
    yield Row("brain, folded voxels", "", _mean(ours)["folds"], "", 0, True)
    for name, bar in ("elastix", 2), ("ants", None):
        theirs = [_peer(name, case) for case in cases]
        yield _error_row("brain, the peer's mean error", name, theirs, None)
        ratio = statistics.median(b[1] / a[1] for a, b in zip(ours, theirs, strict=True))
        yield Row("brain, time", name, ratio, bar=bar)


def brain_variants(seeds: int = 3, mm: int = 2) -> Iterator[Row]:
    for name, kind, options in (
        ("20 degrees and 15 mm, rigid", {"rigid": True}, {"model": "rigid"}),
        ("20 degrees and 15 mm, defaults", {"rigid": True}, {}),
        ("inverted contrast, mutual information", {"inverted": True}, {"loss": "mi"}),
    ):
        runs = [_ours(brain_case(seed, mm, **kind), **options) for seed in range(seeds)]
        yield _error_row(f"brain, {name}", "", runs, 0.70)


def stereo(step: int = 1) -> Iterator[Row]:
    """left[y, x] matches right[y, x - d]. The error is the length of the 2-d difference."""
    import cv2
    from skimage import color, data, registration

    left, right, disparity = (array[::step, ::step] for array in data.stereo_motorcycle())
    left, right, known = color.rgb2gray(left), color.rgb2gray(right), np.isfinite(disparity)
    grey = [(255 * image).round().astype(np.uint8) for image in (left, right)]
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    methods = {
        "": lambda: register(left, right).displacement.numpy(),
        "skimage TV-L1": lambda: np.moveaxis(registration.optical_flow_tvl1(left, right), 0, -1),
        "cv2 DIS": lambda: dis.calc(*grey, None)[..., ::-1],
    }
    for peer, method in methods.items():
        start = time.perf_counter()
        flow = method()[known]
        detail = {"s": time.perf_counter() - start}
        error = float(np.hypot(flow[:, 0], flow[:, 1] + disparity[known] / step).mean())
        name = "stereo, the peer's mean error" if peer else "stereo, mean error"
        yield Row(name, peer, error, "px", None if peer else 7.1, True, detail)
