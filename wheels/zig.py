"""Builds the CPU libraries with Zig's Clang, for any platform, and puts them into a wheel."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Zig's name for each platform tag. The versions are the oldest that torch's own wheels run on.
TARGETS = {
    "manylinux_2_28_x86_64": "x86_64-linux-gnu.2.28",
    "manylinux_2_28_aarch64": "aarch64-linux-gnu.2.28",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "win_amd64": "x86_64-windows-gnu",
}
# As in CMakeLists.txt.
_FLAGS = ["-std=c++17", "-O2", "-g0", "-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-w"]
_SETS = {"baseline": [], "avx2": ["-mavx2", "-mfma", "-mf16c"]}


def compile_with_zig(target: str, *arguments: str | Path) -> None:
    command = [sys.executable, "-m", "ziglang", "c++", "-target", target, "-mcpu=baseline"]
    subprocess.run([*command, *arguments], check=True)


def build_libraries(target: str, folder: Path) -> list[Path]:
    """One for each instruction set. Zig's own cache skips what has not changed."""
    folder.mkdir(parents=True, exist_ok=True)
    sources, includes = (
        sorted(ROOT.glob("cpu/**/*.cpp")),
        [f"-I{ROOT / d}" for d in ("cpu", "cuda")],
    )
    libraries = []
    for isa in _SETS if target.startswith("x86_64") else ["baseline"]:
        objects = [folder / f"{isa}-{source.parent.name}-{source.stem}.o" for source in sources]

        def compile_one(source: Path, output: Path, isa: str = isa) -> None:
            compile_with_zig(target, *_FLAGS, *_SETS[isa], *includes, "-c", source, "-o", output)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(compile_one, sources, objects))
        libraries.append(folder / f"libinterpol_{isa}.so")
        compile_with_zig(target, "-O2", "-s", "-shared", *objects, "-o", libraries[-1])
    return libraries


def with_libraries(pure: Path, libraries: list[Path], tag: str, folder: Path) -> Path:
    """Writes a copy of a wheel that has no library, for the platform of that tag."""
    from wheel.wheelfile import WheelFile

    path = folder / "-".join([*pure.stem.split("-")[:-1], f"{tag}.whl"])
    with WheelFile(pure) as source, WheelFile(path, "w") as target:
        for library in libraries:
            target.write(library, f"interpol/_lib/{library.name}")
        for item in source.infolist():
            content = source.read(item)
            if item.filename.endswith(".dist-info/WHEEL"):
                content = content.replace(b"Purelib: true", b"Purelib: false")
                content = content.replace(b"none-any", f"none-{tag}".encode())
            if item.filename != source.record_path:
                target.writestr(item, content)
    return path
