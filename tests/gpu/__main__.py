"""Benchmarks and tests the CUDA back end, within 9 minutes and with nothing installed."""

import argparse
import collections
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import interpol
from tests.gpu import record

ROOT = Path(__file__).parents[2]
OUTCOMES = "passed", "failed", "skipped", "not reached"
# These need no extra of interpol's. Their GPU variants compile over a thousand kernels.
WIDE = ["tests/primitives", "tests/ops", "tests/functional", "tests/ndimage", "tests/nested"]
WIDE += [f"tests/test_{name}.py" for name in ("api", "numbers", "perspective", "resize", "warping")]
# A rehearsal compiles for the host, on few cores.
REHEARSAL_SECONDS = 900


def stages(args):
    """Each stage's name, seconds and command."""
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "tests.gpu.record", "-m", "gpu"]
    if importlib.util.find_spec("xdist"):
        # Each worker holds a CUDA context, and several under a sanitizer.
        tests += ["-n", str(min(os.cpu_count() or 1, 6 if args.sanitize else 12))]
    if args.wide:
        return [("wide tests", 510, [*tests, *WIDE])]
    if not args.sanitize:
        benchmarks = [sys.executable, "-m", "tests.gpu.benchmark"]
        return [("benchmarks", 220, benchmarks), ("tests", 290, [*tests, "tests/gpu"])]

    def under(tool):
        options = ["--tool", tool, "--error-exitcode", "1", "--target-processes", "all"]
        return ["compute-sanitizer", *options, "--report-api-errors", "no"]

    covering = [f"tests/gpu/test_{name}.py" for name in ("kernels", "tables", "suppress", "proofs")]
    return [
        ("memcheck", 290, [*under("memcheck"), *tests, *covering]),
        # The proofs are the small cases of every kernel with a barrier, a shuffle or shared memory.
        ("racecheck", 110, [*under("racecheck"), *tests, covering[-1]]),
        ("synccheck", 110, [*under("synccheck"), *tests, covering[-1]]),
    ]


def run(command, seconds, environment):
    """The stage's report. At its limit it is stopped, with all that it has started."""
    with tempfile.TemporaryDirectory() as folder:
        notes, log, start = Path(folder, "notes"), Path(folder, "log"), time.monotonic()
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=os.environ | environment | {"INTERPOL_GPU_RECORD": str(notes)},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(seconds)
        finally:
            if status is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return {
            "status": "out of time" if status is None else "failed" if status else "passed",
            "seconds": round(time.monotonic() - start),
            "results": record.read(notes),
            "log": log.read_text(errors="replace")[-20_000:],
        }


def summary(reports):
    lines = [f"{'stage':12}" + "".join(f"{outcome:>13}" for outcome in OUTCOMES)]
    for name, report in reports.items():
        counts = collections.Counter(result["outcome"] for result in report["results"])
        lines.append(f"{name:12}" + "".join(f"{counts[o]:13}" for o in OUTCOMES))
        lines[-1] += f"  {report['status']}"
    for name, report in reports.items():
        failed = [result for result in report["results"] if result["outcome"] == "failed"]
        lines += [f"FAILED {result['name']}" for result in failed[:20]]
        if report["status"] == "failed":
            lines += [f"The end of the log of {name}:", report["log"][-1500:]]
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--sanitize", action="store_true", help="run the tests in compute-sanitizer")
    mode.add_argument("--wide", action="store_true", help="run every test that has a GPU variant")
    mode.add_argument("--rehearse", action="store_true", help="use the host shim, and time nothing")
    parser.add_argument("--only", metavar="STAGE", help="such as tests, or benchmarks")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.json"))
    args = parser.parse_args()
    chosen = [stage for stage in stages(args) if args.only in (None, stage[0])]
    if not chosen:
        parser.error(f"--only must be one of {[name for name, *_ in stages(args)]}")

    # Without torch's cache, the sanitizer sees each tensor's own bounds.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if args.sanitize else {}
    if args.rehearse:
        device = "the host shim"
        environment = {"INTERPOL_GPU_REHEARSAL": "1", "INTERPOL_LIBRARY_DIR": os.devnull}
    elif "cuda" in (info := interpol.backend.info()).unavailable:
        sys.exit(f"Nothing was run: the CUDA back end is unavailable: {info.unavailable['cuda']}")
    elif args.sanitize and not shutil.which("compute-sanitizer"):
        sys.exit("Nothing was run: compute-sanitizer is not on the PATH")
    else:
        device = f"{torch.cuda.get_device_name()}, {info.available['cuda']}"

    reports = {}
    for name, seconds, command in chosen:
        print(f"{name}, on {device}", flush=True)
        reports[name] = run(command, REHEARSAL_SECONDS if args.rehearse else seconds, environment)
        if args.rehearse:
            del reports[name]["seconds"]
        elif name == "benchmarks":
            print(reports[name]["log"][-8000:], flush=True)
        whole = {"device": device, "torch": torch.__version__, "stages": reports}
        args.report.write_text(json.dumps(whole, indent=1) + "\n", encoding="utf-8")
    print(summary(reports), f"The whole report is {args.report}", sep="\n")
    sys.exit(any(report["status"] != "passed" for report in reports.values()))


if __name__ == "__main__":
    main()
