"""What reading and writing share: extras, names, errors, and whole outputs."""

import contextlib
import importlib
import os
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]

MAX_BYTES = 4 << 30


def require(module: str, extra: str = "io") -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"this needs {module.split('.')[0]}: pip install 'interpol-engine[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error


def extension(path: Path) -> str:
    """In lower case, and in two parts for names such as `a.nii.gz` and `a.ome.tif`."""
    double = path.name.lower().endswith((".gz", ".ome.tif", ".ome.tiff"))
    return "".join(path.suffixes[-2 if double else -1 :]).lower()


def existing(path: PathLike) -> Path:
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file")
    if path.is_file() and not path.stat().st_size:
        raise ValueError(f"{path}: the file is empty")
    return path


def check_size(path: PathLike, claimed: int, limit: int | None) -> None:
    if limit is not None and claimed > limit:
        raise ValueError(
            f"{path}: it would take {claimed / 2**20:,.1f} MiB, "
            f"over the size limit of {limit / 2**20:,.1f} MiB"
        )


class RefusalError(ValueError):
    """Why a file that is intact cannot be read. `reading` adds the file's name."""


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turns the many exceptions that libraries raise for a bad file into one line."""
    try:
        yield
    except RefusalError as error:
        raise ValueError(f"{path}: {error}") from error
    except (ImportError, MemoryError, PermissionError, FileNotFoundError, Warning):
        raise
    except Exception as error:
        if isinstance(error.__cause__, Exception) and str(error).startswith(str(path)):
            raise  # A file inside this folder has been named already.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"{path}: the file is truncated or damaged ({cause})") from error


class Stopped(KeyboardInterrupt):
    """A request to end the process. Its argument is the signal."""


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Lets SIGTERM and SIGHUP unwind the stack before they end the process.

    A program's own handlers stay as they are.
    """

    def stop(number: int, _: Any) -> None:
        raise Stopped(number)

    main = threading.current_thread() is threading.main_thread()
    signals = [s for s in signal.Signals if main and s.name in ("SIGTERM", "SIGHUP")]
    signals = [s for s in signals if signal.getsignal(s) == signal.SIG_DFL]
    try:
        for number in signals:
            signal.signal(number, stop)
        yield
    except Stopped as request:
        if request.args[0] in signals:
            signal.signal(request.args[0], signal.SIG_DFL)
            signal.raise_signal(request.args[0])
        raise
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)


def check_target(path: PathLike) -> Path:
    """The file that writing to `path` makes or replaces, at the end of any links."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"{path}: this is a folder")
    if not target.parent.is_dir():
        folder = target.parent if Path(path).is_symlink() else Path(path).parent
        raise FileNotFoundError(f"{path}: the folder {folder} does not exist")
    return target


@contextlib.contextmanager
def whole(path: PathLike) -> Iterator[Path]:
    """Yields a plain name to write to, and makes that file `path` if all went well.

    A link is written through, and an older file's mode and owner are kept.
    """
    path, target = Path(path), check_target(path)
    old = path.stat() if path.exists() else None
    # A pipe or a device cannot be replaced, and replacing a hard link would cut it.
    in_place = old is not None and (not stat.S_ISREG(old.st_mode) or old.st_nlink > 1)
    beside = None if in_place else target.parent
    with stoppable(), tempfile.TemporaryDirectory(prefix=".partial-", dir=beside) as folder:
        partial = Path(folder, "output" + extension(path))
        yield partial
        with partial.open("rb+") as file:
            if in_place:
                with path.open("wb") as output:
                    shutil.copyfileobj(file, output)
                return
            os.fsync(file.fileno())
        if old is not None:
            for owner in (-1, old.st_gid), (old.st_uid, -1):
                with contextlib.suppress(OSError, AttributeError):  # Few users may give files away.
                    os.chown(partial, *owner)
            partial.chmod(stat.S_IMODE(old.st_mode))
        partial.replace(target)
