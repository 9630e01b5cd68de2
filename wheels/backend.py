"""The build back end: CMake with GCC or Clang, or else Zig, or else no CPU library."""

import functools
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403  The hooks that are not replaced here.

from wheels import zig

Settings = dict[str, Any] | None
_PROCESSORS = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


@functools.cache
def has_compiler() -> bool:
    """On Windows CMake would choose MSVC, which lacks the vector extensions."""
    for name in [] if os.name == "nt" else [os.environ.get("CXX") or "c++", "g++", "clang++"]:
        try:
            subprocess.run([*shlex.split(name), "--version"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return True
    return False


def _own_target() -> str | None:
    processor = _PROCESSORS.get(platform.machine().lower())
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    return next((t for t in zig.TARGETS.values() if t.startswith(f"{processor}-{system}")), None)


def without_cmake(settings: Settings) -> Settings:
    return {**(settings or {}), "wheel.cmake": "false"}


def _zigs_libraries(folder: Path) -> list[Path]:
    if (target := _own_target()) and importlib.util.find_spec("ziglang"):
        try:
            return zig.build_libraries(target, folder)
        except subprocess.CalledProcessError as error:
            print(f"Zig failed: {error}", file=sys.stderr)
    print("interpol has no CPU library, and will run on TorchScript", file=sys.stderr)
    return []


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    if has_compiler():
        return build.get_requires_for_build_wheel(config_settings)
    return ["ziglang", "wheel"] if _own_target() else []


get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    if has_compiler():
        return build.build_wheel(wheel_directory, config_settings, metadata_directory)
    with tempfile.TemporaryDirectory() as name:
        if not (libraries := _zigs_libraries(Path(name))):
            return build.build_wheel(wheel_directory, without_cmake(config_settings))
        pure = Path(name, build.build_wheel(name, without_cmake(config_settings)))
        tag = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        return zig.with_libraries(pure, libraries, tag, Path(wheel_directory)).name


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    if has_compiler():
        return build.build_editable(wheel_directory, config_settings, metadata_directory)
    _zigs_libraries(zig.ROOT / "interpol" / "_lib")
    return build.build_editable(wheel_directory, without_cmake(config_settings))
