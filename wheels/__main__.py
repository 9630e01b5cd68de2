"""Builds a wheel for each platform, on any one of them, into dist/."""

import argparse
import tempfile
from pathlib import Path

from scikit_build_core import build

from wheels import backend, zig


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m wheels", description=__doc__)
    parser.add_argument("tags", nargs="*", help=f"any of {', '.join(zig.TARGETS)}; all by default")
    tags = parser.parse_args().tags or list(zig.TARGETS)
    if unknown := set(tags) - set(zig.TARGETS):
        parser.error(f"unknown platforms {sorted(unknown)}")
    (dist := zig.ROOT / "dist").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        pure = Path(folder, build.build_wheel(folder, backend.without_cmake(None)))
        for tag in tags:
            libraries = zig.build_libraries(zig.TARGETS[tag], zig.ROOT / "build" / "wheels" / tag)
            print(zig.with_libraries(pure, libraries, tag, dist).relative_to(zig.ROOT), flush=True)


if __name__ == "__main__":
    main()
