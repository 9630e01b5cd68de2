"""Aligns every frame of a series to one reference."""

import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from interpol import io
from interpol.io._files import require
from interpol.registration import _inputs
from interpol.registration._linear import LINEAR
from interpol.registration._pyramid import FEW_VOXELS
from interpol.registration._register import make_plan
from interpol.registration._result import Quality, Registration, is_plain
from interpol.registration._run import Plan, align

# The mean is taken over a quarter of the frames, within these limits.
_FEWEST, _MOST = 5, 32


def frames_of(series: Any) -> Sequence[Any]:
    """Views of the frames. An Image gives Images."""
    if not isinstance(series, io.Image):
        return list(series)
    series = series.in_colour()
    axes, geometry = series.axes, series.geometry
    if axes[:1] in (("time",), (None,)):
        return [io.Image(frame, geometry, axes[1:]) for frame in series.data]
    raise ValueError(
        f"register_series: the image has no time axis: it has the axes {axes} before the shape "
        f'{geometry.shape}. Put time first, and pass io.Image(array, axes=("time",))'
    )


def _follow(
    reference: Any, frames: Sequence[Any], order: Iterable[int], plan: Plan, notices: list[str]
) -> Iterator[tuple[Registration, Quality]]:
    """Each frame starts where the last one ended, and searches afresh if that fits worse."""
    follows = plan.start == "auto" and plan.stages[0].model in LINEAR
    ndim, usual = _inputs.as_images(reference, "a frame")[0].geometry.ndim, 0.0
    last = io.Transform(np.eye(ndim + 1))
    for index in order:
        try:
            quick = plan._replace(start=last, follows=True) if follows else plan
            found = align(reference, frames[index], quick, notices)
            if follows and (found[1].doubtful or found[1].linear < 0.7 * usual):
                again = align(reference, frames[index], plan, notices)
                found = max(found, again, key=lambda entry: entry[1].final)
        except ValueError as error:
            raise ValueError(f"frame {index}: {error}") from None
        if not found[1].doubtful:
            last = io.Transform(found[0].transform.matrix)
            usual = usual if frames[index] is reference else found[1].linear
        yield found


def _outward(
    reference: Any, frames: Sequence[Any], chosen: Iterable[int], first: int, *options: Any
) -> Iterator[tuple[int, tuple[Registration, Quality]]]:
    """From the first frame to each end, so that every frame follows one that is close to it."""
    later, earlier = [i for i in chosen if i >= first], [i for i in chosen if i < first]
    for order in later, earlier[::-1]:
        yield from zip(order, _follow(reference, frames, order, *options), strict=True)


def _mean(frames: Sequence[Any], plan: Plan, notices: list[str]) -> io.Image:
    """Of frames spread over the series, each aligned to the middle one at a low resolution."""
    count, middle = min(max(len(frames) // 4, _FEWEST), _MOST), len(frames) // 2
    chosen = sorted({round(i) for i in np.linspace(0, len(frames) - 1, count).tolist()} - {middle})

    def scan(index: int) -> _inputs.Scan:
        return _inputs.scan(_inputs.as_images(frames[index], "a frame"), None, "middle", [])

    values, mask, geometry = scan(middle)
    weight = torch.ones_like(values[0]) if mask is None else mask
    shrink = 4 if weight.numel() > FEW_VOXELS * 4**geometry.ndim else 2
    total, rough = values.where(weight > 0, 0), plan._replace(shrink=max(shrink, plan.shrink))
    found = _outward(frames[middle], frames, chosen, middle, rough, notices)
    for index, (result, quality) in found:
        if not quality.doubtful:
            values, mask, _ = _inputs.resampled(scan(index), geometry, result.transform)
            total, weight = total + values.nan_to_num(0), weight + (1 if mask is None else mask)
    return io.Image((total / weight).where(weight > 0, math.nan), geometry, ("channel",))


def register_series(
    frames: Any,
    reference: int | None = None,
    *,
    model: str | Sequence[str] = "rigid",
    mask: Any = None,
    progress: bool = False,
    **options: Any,
) -> list[Registration]:
    """Aligns each frame to a reference, as for fMRI or a time-lapse, and warns of doubtful ones.

    Args:
        frames: an `interpol.io.Image` with a time axis, an array with time first, or a sequence
            of images.
        reference: the index of a frame. By default it is the mean of frames that were first
            aligned to the middle one.
        mask: only the reference's voxels where it is positive count.
        model, progress, options: as for `register`.

    Returns:
        For each frame, the `Registration` with that frame as its moving image.
    """
    plan, notices = make_plan(model, fixed_mask=mask, **options), list[str]()
    frames = frames_of(frames)
    if not len(frames):
        raise ValueError("register_series: the series has no frames")
    if reference is not None and not -len(frames) <= operator.index(reference) < len(frames):
        raise ValueError(
            f"register_series: reference must be 0 to {len(frames) - 1}, got {reference}"
        )
    fixed = _mean(frames, plan, notices) if reference is None else frames[reference]
    first = len(frames) // 2 if reference is None else reference % len(frames)
    found = _outward(fixed, frames, range(len(frames)), first, plan, notices)
    if progress:
        found = require("tqdm").tqdm(found, total=len(frames), unit="frame")
    results, doubts = [], {}
    for index, (result, quality) in sorted(found, key=lambda entry: entry[0]):
        result._plain = is_plain(frames[index])
        results.append(result)
        if quality.doubtful:
            doubts[index] = quality.reason
    # Every frame would repeat them, so keep one about the axes and one about missing voxels.
    notices = list({"masking" in notice: notice for notice in notices}.values())
    if doubts:
        notices.append(f"frames {[*doubts]} are doubtful. The first: {doubts[min(doubts)]}")
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return results
