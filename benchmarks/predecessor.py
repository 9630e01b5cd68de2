"""The engine beside torch-interpol, which has our import name and so runs in its own process."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import interpol
from benchmarks.harness import Row, check_same, race, smooth_warp

# Where `make bench` installs it.
PEER = Path(__file__).parents[1] / "build" / "torch-interpol"

# After a call, a process's idle threads spin for a while, on the cores that the other needs.
_SETTLE = 0.03

_SERVER = """
import sys, time, warnings
warnings.simplefilter("ignore")
sys.path.insert(0, sys.argv[1])
# An editable install of ours would win over the path.
sys.meta_path[:] = [f for f in sys.meta_path if "ScikitBuild" not in type(f).__name__]
import interpol, torch
assert interpol.__file__.startswith(sys.argv[1])
torch.set_num_threads(int(sys.argv[3]))
for line in sys.stdin:
    if line == "load\\n":
        name, args, options = torch.load(sys.argv[2])
        for _ in range(3):  # TorchScript optimises over its first runs.
            out = getattr(interpol, name)(*args, **options)
        torch.save(out, sys.argv[2])
    start = time.perf_counter()
    getattr(interpol, name)(*args, **options)
    print(time.perf_counter() - start, flush=True)
"""


def _on_torchscript(call: partial[torch.Tensor]) -> torch.Tensor:
    with interpol.backend.use("torchscript"):
        return call()


def torch_interpol() -> Iterator[Row]:
    if not PEER.exists():
        raise ModuleNotFoundError(f"torch-interpol is not in {PEER}", name="torch-interpol")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "case.pt")
        command = [sys.executable, "-c", _SERVER, PEER, file, str(torch.get_num_threads())]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peer:

            def ask(line: str) -> float:
                time.sleep(_SETTLE)
                print(line, file=peer.stdin, flush=True)
                seconds = float(peer.stdout.readline())
                time.sleep(_SETTLE)
                return seconds

            for shape in (512, 512), (64, 64, 64):
                args = torch.randn(1, 1, *shape), smooth_warp(shape)
                for order in 1, 3, 5:
                    for name in "grid_pull", "grid_push", "grid_grad":
                        options = {"interpolation": order, "extrapolate": True}
                        torch.save((name, args, options), file)
                        ask("load")
                        ours = partial(getattr(interpol, name), *args, **options)
                        label = f"{name}, order {order}, {len(shape)}-d"
                        versus = partial(
                            race,
                            peer_name="torch-interpol",
                            peer=partial(torch.load, file),
                            same=partial(check_same, tolerance=1e-3),
                            peer_clock=lambda _: ask("time"),
                        )
                        yield versus(label, ours, bar=10)
                        yield versus(f"{label}, TorchScript", partial(_on_torchscript, ours))
