"""The benchmark stage of `python -m tests.gpu`: each group in turn, whatever the others did."""

import dataclasses
import sys
import traceback

import torch

import interpol
from benchmarks import gpu
from tests.gpu import record, stand_ins


def main():
    if stand_ins.REHEARSING:
        stand_ins.start_rehearsal()
    bench = gpu.Bench(torch.device("cpu" if stand_ins.REHEARSING else "cuda"))
    for group in gpu.GROUPS:
        record.note(group.__name__, "not reached")
    failed = False
    for group in gpu.GROUPS:
        torch.manual_seed(0)
        try:
            with interpol.backend.use("cuda"):
                rows = list(group(bench))
        except Exception:
            failed = True
            record.note(group.__name__, "failed", traceback.format_exc()[-3000:])
            traceback.print_exc()
            continue
        shown = [row.name if stand_ins.REHEARSING else dataclasses.asdict(row) for row in rows]
        record.note(group.__name__, "passed", shown)
        print(*(shown if stand_ins.REHEARSING else rows), sep="\n", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
