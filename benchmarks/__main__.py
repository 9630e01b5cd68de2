"""Prints each benchmark's rows as they come, and writes them all as JSON."""

import argparse
import dataclasses
import json
import platform
from pathlib import Path

import torch

import interpol
from benchmarks import (
    accelerated,
    boxes,
    cliffs,
    deform,
    detector,
    engine,
    exported,
    limits,
    nested,
    pixels,
    predecessor,
    regions,
    registration,
    resampling,
    tiled,
)

GROUPS = {
    group.__name__: group
    for group in (
        engine.volume,
        engine.picture,
        engine.variations,
        resampling.gridless,
        resampling.torch_drop_ins,
        resampling.scipy_drop_ins,
        regions.pooling,
        regions.suppression,
        boxes.boxes,
        pixels.photographs,
        pixels.scans,
        pixels.small_and_wide,
        deform.deform_conv,
        deform.attention,
        detector.detector,
        accelerated.unedited,
        accelerated.accelerated_kernels,
        exported.exported,
        cliffs.cliffs_grid_sample,
        cliffs.cliffs_interpolate,
        cliffs.cliffs_scipy,
        cliffs.cliffs_torchvision,
        nested.ragged,
        nested.group_norm,
        limits.overhead,
        limits.memory,
        limits.scaling,
        predecessor.torch_interpol,
        registration.brain,
        registration.brain_variants,
        registration.stereo,
        tiled.out_of_core,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"unknown groups {sorted(unknown)}; choose from {list(GROUPS)}")

    torch.set_num_threads(args.threads)
    setting = {
        "machine": platform.machine(),
        "torch": torch.__version__,
        "threads": args.threads,
        "backends": interpol.backend.info().active,
    }
    print(setting)
    rows = []
    for name in args.groups or GROUPS:
        torch.manual_seed(0)
        try:
            for row in GROUPS[name]():
                print(row, flush=True)
                rows.append({"group": name, **dataclasses.asdict(row), "holds": row.holds})
        except ModuleNotFoundError as error:
            print(f"{name}: skipped from here, since {error.name} is not installed")
    args.json.write_text(json.dumps({**setting, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
