"""What reading and writing share: extras, names, whole outputs, and ITK's complaints."""

import contextlib
import importlib
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]

MAX_BYTES = 4 << 30

# Some libraries only print these, and go on with zeros or with fewer pages.
_DAMAGE = re.compile(
    "Failed to read|IO error|not read completely|fread got only|but received|hit end of header"
    "|Error while reading"
)
_STDERR = threading.RLock()


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"this needs {module.split('.')[0]}: pip install 'interpol-engine[io]'"
        raise ModuleNotFoundError(message, name=error.name) from error


def extension(path: Path) -> str:
    """In lower case, and with what comes before a `.gz`."""
    return "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :]).lower()


def existing(path: PathLike) -> Path:
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file")
    if not path.is_dir():
        with path.open("rb") as file:
            if not file.read(1):
                raise ValueError(f"{path}: the file is empty")
    return path


def check_size(path: PathLike, claimed: int, limit: int | None) -> None:
    if limit is not None and claimed > limit:
        raise ValueError(
            f"{path}: the image would take {claimed / 2**20:,.1f} MiB, "
            f"over the size limit of {limit / 2**20:,.1f} MiB"
        )


@contextlib.contextmanager
def whole(path: PathLike) -> Iterator[Path]:
    """Yields a plain name to write to, and moves that file to `path` if all went well."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise IsADirectoryError(f"{path}: this is a folder")
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        partial = Path(folder, "output" + extension(path))
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)


@contextlib.contextmanager
def plain_name(path: Path) -> Iterator[str]:
    """A name for the file that ITK takes: it knows most extensions in lower case only."""
    name = str(path)
    if name.endswith(extension(path)) and name.encode(errors="ignore").decode() == name:
        yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        if extension(path) in (".mhd", ".nhdr", ".hdr", ".img"):
            for sibling in path.parent.iterdir():  # The header names its data file.
                Path(folder, sibling.name).symlink_to(sibling.absolute())
        alias = Path(folder, "interpol-input" + extension(path))
        alias.symlink_to(path.absolute())
        yield str(alias)


def _cause(text: str) -> str:
    if "Unable to determine ImageIO" in text:
        return "it is truncated, or its format is unknown"
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith("Reason:")] or ["no reason was given"]
    return re.sub(r"(ITK |sitk::)ERROR: (\w+\s?\(0x\w+\): )?|\[nrrd\] \w+: ", "", lines[-1])


@contextlib.contextmanager
def itk_errors(path: PathLike, action: str = "read") -> Iterator[None]:
    """Turns what ITK raises, and the damage that its C libraries only print, into one line."""
    failure: Exception | None = None
    with _STDERR, tempfile.TemporaryFile() as log:
        sys.stderr.flush()
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield
        except RuntimeError as error:
            failure = error
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        log.seek(0)
        printed = log.read().decode(errors="replace")
    if action != "read" and failure:
        raise OSError(f"{path}: cannot {action} it: {_cause(str(failure))}") from failure
    if _DAMAGE.search(f"{printed} {failure}"):
        raise ValueError(f"{path}: the file is truncated or damaged") from failure
    if failure:
        raise ValueError(f"{path}: cannot read it: {_cause(str(failure))}") from failure
