"""Scores `register`, with its defaults, on a folder of real image pairs with ground truth.

Each case is a folder with fixed.* and moving.*, and either fixed_points.csv and
moving_points.csv (a header, then physical points, x first) or fixed_labels.* and moving_labels.*.
The score is the mean distance between matching points, or the mean Dice of the shared labels.
The images in a folder named series are corrected for motion, and timed beside ANTs.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks import registration as peers
from interpol import fields, io, registration
from interpol.registration import Registration, register


def read(case: Path, stem: str) -> io.Image:
    return io.read_image(next(case.glob(f"{stem}.*")))


def scorer(case: Path) -> Callable[[Registration], float]:
    """Written out here, so that the code under test does not mark its own work."""
    if (case / "fixed_points.csv").exists():
        fixed, moving = (
            np.loadtxt(case / f"{side}_points.csv", delimiter=",", skiprows=1, ndmin=2)
            for side in ("fixed", "moving")
        )
        return lambda result: np.linalg.norm(result.to_moving(fixed) - moving, axis=1).mean()
    target, source = read(case, "fixed_labels").data.numpy(), read(case, "moving_labels")
    shared = np.setdiff1d(np.intersect1d(target, source.data.numpy()), [0])

    def dice(result: Registration) -> float:
        warped = result.warp(source, "nearest").data.numpy()
        pairs = ((target == label, warped == label) for label in shared)
        return np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])

    return dice


def folds(result: Registration) -> int:
    sign = np.sign(np.linalg.det(result.fixed.direction @ result.moving.direction))
    return int((float(sign) * fields.jacobian_determinant(result.displacement) <= 0).sum())


def time_series(path: Path) -> None:
    """Each side makes a mean, aligns every frame to it rigidly, and resamples them."""
    image = io.read_image(path)
    series = image if image.axes else io.Image(image.data, axes=("time",))
    wall, cpu = time.perf_counter(), time.process_time()
    results = registration.register_series(series)
    io.resample(series, series.geometry, [result.transform for result in results])
    times = {"interpol": (time.perf_counter() - wall, time.process_time() - cpu)}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "series.npz"), series.data.float(), series.geometry.spacing)
        try:
            times["ANTs"] = tuple(peers.run_peer("ants_series", folder).values())
        except ModuleNotFoundError as error:
            print(f"ANTs is skipped, since {error.name} is not installed")
    for name, seconds in times.items():
        wall, cpu = (1000 * s / len(series.data) for s in seconds)
        print(f"{path.name}, {name}: {wall:.0f} ms a frame, {cpu:.0f} ms of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pairs", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help="all by default")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    found = [*args.folder.glob("*/fixed.*"), *args.folder.glob("series/*")]
    names = args.cases or sorted({path.parent.name for path in found})
    if not names:
        parser.error(f"no folder in {args.folder} holds a fixed.* image")

    picture = torch.rand(24, 24)
    register(picture, picture, iterations=2)  # The first call loads libraries.
    print(f"{'case':14}{'before':>9}{'after':>9}{'folds':>7}{'wall s':>8}{'CPU s':>8}")
    for name in names:
        case = args.folder / name
        if name == "series":
            for path in sorted(case.iterdir()):
                time_series(path)
            continue
        fixed, moving, score = read(case, "fixed"), read(case, "moving"), scorer(case)
        with warnings.catch_warnings(record=True) as notices:
            warnings.simplefilter("always")
            wall, cpu = time.perf_counter(), time.process_time()
            result = register(fixed, moving)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        still = Registration(io.Transform(np.eye(result.transform.ndim + 1)), fixed, moving)
        scores = f"{score(still):9.3f}{score(result):9.3f}{folds(result):7}"
        print(f"{name:14}{scores}{wall:8.1f}{cpu:8.1f}", *(n.message for n in notices), flush=True)


if __name__ == "__main__":
    main()
