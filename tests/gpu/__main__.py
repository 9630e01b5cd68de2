"""Runs every test that needs a GPU, and then the GPU benchmarks: `python -m tests.gpu`."""

import argparse
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import interpol

ROOT = Path(__file__).parents[2]
OPTIONAL = ("scipy", "hypothesis")


def files_that_cannot_run():
    for package in OPTIONAL:
        if importlib.util.find_spec(package):
            continue
        for path in sorted((ROOT / "tests").rglob("test_*.py")):
            if re.search(rf"^(from|import) {package}\b", path.read_text(), re.MULTILINE):
                print(f"{path.relative_to(ROOT)} is left out: {package} is not installed")
                yield path


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    parser.epilog = "Other arguments go to pytest."
    parser.add_argument("--only", choices=["tests", "benchmarks"])
    args, for_pytest = parser.parse_known_args()
    info = interpol.backend.info()
    if "cuda" in info.unavailable:
        sys.exit(f"Nothing was run: the CUDA back end is unavailable: {info.unavailable['cuda']}")
    if args.only != "benchmarks" and not importlib.util.find_spec("pytest"):
        sys.exit("Nothing was run: the tests need `pip install pytest`")
    for_pytest += [f"--ignore={path}" for path in files_that_cannot_run()]
    print(f"cuda: {info.available['cuda']}", flush=True)

    commands = {
        "tests": ["pytest", "tests", "-m", "gpu", "-rfEs", *for_pytest],
        "benchmarks": ["benchmarks.gpu"],
    }
    failed = [
        name
        for name, command in commands.items()
        if args.only in (None, name)
        and subprocess.run([sys.executable, "-m", *command], cwd=ROOT).returncode
    ]
    if failed:
        sys.exit(f"The GPU {' and '.join(failed)} failed")


if __name__ == "__main__":
    main()
