"""The option `-t`, which gives a command its chain of transforms."""

import argparse
import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from interpol import io
from interpol.io._transform_files import only
from interpol.io._transform_formats import MissingImageError, fsl


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-t",
        "--transform",
        type=Path,
        action="append",
        required=True,
        metavar="FILE",
        help="a transform of ITK, ANTs, elastix, FSL, AFNI or FreeSurfer; repeat it for a chain, "
        "in ANTs' order",
    )
    parser.add_argument(
        "--invert", action="store_true", help="go the other way: from fixed space to moving space"
    )


def missing(error: ValueError) -> MissingImageError | None:
    """The cause of an error, if it is that a file cannot be read without an image."""
    return next((e for e in (error, error.__cause__) if isinstance(e, MissingImageError)), None)


@contextlib.contextmanager
def advising(**advice: str) -> Iterator[None]:
    """Adds to the error for a missing image how this command takes it."""
    try:
        yield
    except ValueError as error:
        if not (cause := missing(error)):
            raise
        raise ValueError(f"{error}; {advice[cause.role]}") from None


def _moving_of(
    path: Path, later: MissingImageError, args: argparse.Namespace
) -> io.Geometry | None:
    """The image between a file and the next one in the chain, which cannot do without it."""
    try:
        return io.read_transforms(path, args.max_size)[0].moving
    except ValueError as error:
        if not (cause := missing(error)):
            raise
    # Two files of FSL's share their coordinates there, so any geometry cancels.
    return io.Geometry((1, 1, 1)) if {cause.what, later.what} <= {fsl.MATRIX, fsl.FIELD} else None


def read(
    args: argparse.Namespace, fixed: io.Geometry | None, moving: io.Geometry | None
) -> list[io.Transform]:
    """One transform, or one for each volume. A point goes through the first file first."""
    paths, links = args.transform, list[list[io.Transform]]()
    # The moving image of one file is the fixed image of the next, so the last is read first.
    for i, path in reversed(list(enumerate(paths))):
        load = functools.partial(io.read_transforms, path, args.max_size, moving=moving)
        try:
            link = load(fixed=None if i else fixed)
        except ValueError as error:
            cause = missing(error)
            if not cause or i == (0 if cause.role == "fixed" else len(paths) - 1):
                raise
            if cause.role == "moving" or not (between := _moving_of(paths[i - 1], cause, args)):
                message = "which the other files of the chain do not tell; apply them one by one"
                raise ValueError(f"{error}, {message}") from None
            link = load(fixed=between)
        links.insert(0, link)
        moving = link[0].fixed
    count = max(map(len, links))
    if any(len(link) not in (1, count) for link in links):
        raise ValueError(f"the transforms are for {[len(link) for link in links]} volumes")
    chains = zip(*(link * (count // len(link)) for link in links), strict=True)
    return [functools.reduce(io.Transform.then, chain) for chain in chains]


def read_one(
    args: argparse.Namespace, fixed: io.Geometry | None = None, moving: io.Geometry | None = None
) -> io.Transform:
    return only(read(args, fixed, moving), ", ".join(map(str, args.transform)))
