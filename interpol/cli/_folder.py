"""An output folder that holds the files of one run."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from interpol import io
from interpol.cli import _common
from interpol.io._files import extension, whole
from interpol.io._formats import obstacle


def image_name(stem: str, like: Path | None, image: io.Image, geometry: io.Geometry) -> str:
    """In the format of `like` if that can hold the image on this geometry, else NIfTI or NRRD."""
    own = extension(like) if like else ".nii.gz"
    names = [stem + kind for kind in (".png" if own in (".jpg", ".jpeg") else own, ".nii.gz")]
    return next((name for name in names if not obstacle(name, image, geometry)), stem + ".nrrd")


def field_name(stem: str, geometry: io.Geometry) -> str:
    field = torch.zeros(()).expand(geometry.ndim, *geometry.shape)
    return image_name(stem, None, io.Image(field, geometry, ("vector",)), geometry)


class Folder:
    """Checks the names before the work. `record` is the JSON file that lists a run's files.

    `rivals` are names that are removed if this run does not write them, listed or not.
    """

    def __init__(
        self,
        path: Path,
        names: list[str],
        record: str,
        inputs: Iterable[Path | None],
        rivals: Iterable[str] = (),
    ) -> None:
        self.path, self.names, self.record = path, names, record
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"{path}: the output must be a folder")
        older = set(rivals)
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            older.update(map(str, json.loads((path / record).read_text())["files"]))
        files = filter(Path.is_file, (path / name for name in older - {*names, record}))
        self.stale = [f for f in files if f.parent.resolve().is_relative_to(path.resolve())]
        outputs = [path / name for name in (*names, record)]
        _common.protect([*outputs, *self.stale], inputs)
        for output in filter(Path.is_dir, outputs):
            raise IsADirectoryError(f"{output}: this is a folder")

    @contextlib.contextmanager
    def writing(self, summary: dict[str, Any]) -> Iterator[dict[str, Path]]:
        """Yields where to write each name. None replaces an older file until all are written."""
        with contextlib.ExitStack() as stack:
            partials = {}
            for name in *self.names, self.record:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                partials[name] = stack.enter_context(whole(self.path / name))
            yield partials
            text = json.dumps({**summary, "files": self.names}, indent=1, allow_nan=False)
            partials[self.record].write_text(text + "\n")
        for file in self.stale:
            file.unlink()
        for folder in {file.parent for file in self.stale}:
            if not any(folder.iterdir()):
                folder.rmdir()
        for name in dict.fromkeys(name.split("/")[0] for name in partials):
            print(f"Wrote {self.path / name}")
