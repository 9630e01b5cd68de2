"""Runs the native tests on the libraries that `make wheels` built, as far as Linux on x86-64 can.

Arm needs Debian's qemu-user and libc6-arm64-cross, and Windows needs wine.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from wheels import zig

EMULATORS = {
    "manylinux_2_28_x86_64": None,
    "manylinux_2_28_aarch64": "qemu-aarch64 -L /usr/aarch64-linux-gnu",
    "win_amd64": "env WINEDEBUG=-all wine",
}
TESTS = ["tests/primitives", "tests/ops", "tests/test_warping.py", "tests/test_resize.py"]
TESTS += ["tests/test_perspective.py", "tests/test_numbers.py"]


def passes(tag, arguments):
    folder = zig.ROOT / "build" / "wheels" / tag
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "-k", "native", *arguments]
    env = {"INTERPOL_LIBRARY_DIR": str(folder)}
    if emulator := EMULATORS[tag]:
        source, runner = Path(__file__).with_name("runner.cpp"), folder / "runner.exe"
        zig.compile_with_zig(zig.TARGETS[tag], "-std=c++17", "-O2", "-w", source, "-o", runner)
        env = {"INTERPOL_TEST_RUNNER": f"{emulator} '{runner}' '{folder}/libinterpol_{{isa}}.so'"}
        command += ["-p", "tests.platforms.remote"]
    print(tag, flush=True)
    return subprocess.run(command, cwd=zig.ROOT, env=os.environ | env).returncode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.platforms", description=__doc__)
    parser.add_argument("--only", choices=EMULATORS, help="one platform, not all")
    args, for_pytest = parser.parse_known_args()
    tags = [args.only] if args.only else EMULATORS
    results = [passes(tag, for_pytest or TESTS) for tag in tags]
    sys.exit(not all(results))
