"""`register`: its options, and their checks."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from interpol import io
from interpol.registration._compare import LOSSES, LossFunction
from interpol.registration._deformable import DEFORMABLE
from interpol.registration._linear import LINEAR
from interpol.registration._optimiser import Stage
from interpol.registration._result import Registration
from interpol.registration._run import Plan, align
from interpol.registration._start import STARTS

Losses = str | LossFunction | Sequence[str | LossFunction]


def _stages(model: str | Sequence[str], loss: Losses, iterations: int | None) -> list[Stage]:
    models, known = [model] if isinstance(model, str) else list(model), [*LINEAR, *DEFORMABLE]
    if not models or models[-1] not in known or any(m not in LINEAR for m in models[:-1]):
        raise ValueError(
            f"register: model must be one of {known}, or a list of them in which only the last "
            f"is deformable, got {models}"
        )
    losses: list[Any] = list(loss) if isinstance(loss, list | tuple) else [loss] * len(models)
    if len(losses) != len(models) or not all(callable(f) or f in [*LOSSES] for f in losses):
        raise ValueError(
            f"register: loss must be one of {[*LOSSES]} or a function, or a list with one for "
            f"each of the stages {models}, got {loss!r}"
        )
    return [Stage(*stage, iterations) for stage in zip(models, losses, strict=True)]


def make_plan(
    model: str | Sequence[str], loss: Losses = "lcc", iterations: int | None = None, **options: Any
) -> Plan:
    """Checks the options of `register` that do not depend on the images."""
    if isinstance(options.get("start"), Registration):
        options["start"] = options["start"].transform
    plan = Plan(_stages(model, loss, iterations), **options)
    if not isinstance(plan.start, io.Transform | str) or (
        isinstance(plan.start, str) and plan.start not in STARTS
    ):
        raise ValueError(
            f"register: start must be one of {STARTS}, a Transform or a Registration, "
            f"got {plan.start!r}"
        )
    least = {"smoothness": 0, "points_weight": 0, "control_spacing": 1, "shrink": 1, "levels": 1}
    for name, bound in (least | {"iterations": 1}).items():
        value = getattr(plan, name, iterations)
        if value is not None and not bound <= value < math.inf:
            raise ValueError(f"register: {name} must be {bound} or more, got {value}")
    return plan


def register(
    fixed: Any,
    moving: Any,
    *,
    model: str | Sequence[str] = ("affine", "diffeomorphic"),
    loss: Losses = "lcc",
    fixed_mask: Any = None,
    moving_mask: Any = None,
    fixed_points: Any = None,
    moving_points: Any = None,
    points_weight: float = 1.0,
    start: str | io.Transform | Registration = "auto",
    mirror: bool = False,
    smoothness: float = 1.0,
    control_spacing: float | None = None,
    shrink: float = 1.0,
    levels: int | None = None,
    iterations: int | None = None,
    progress: bool = False,
) -> Registration:
    """Finds the transform that makes ``moving`` look like ``fixed``, and warns if it is doubtful.

    Args:
        fixed, moving: 2-d or 3-d arrays, tensors or `interpol.io.Image`. Colour is made grey.
            Channels are aligned together; they may also be given as a list of Images. NaN
            voxels are masked, with a warning.
        model: ``translation``, ``rigid``, ``similarity``, ``affine``, ``bspline`` or
            ``diffeomorphic``, or a list of stages of which only the last may be deformable.
        loss: ``lcc`` (local correlation), ``mse``, ``mi`` (mutual information), or a function
            ``loss(warped, fixed, mask)`` of images ``(1, C, *shape)`` scaled to about 0 to 1.
            Or a list, with one for each stage.
        fixed_mask, moving_mask: only voxels where these are positive count.
        fixed_points, moving_points: matching landmarks ``(P, D)``, in the units of
            `Registration.to_moving`. They give the start, and a term of every stage's loss.
        points_weight: multiplies that term.
        start: ``mass`` matches the centres of mass, and ``identity`` trusts the geometries.
            ``auto`` tries both, and a search over shifts and turns, at low resolution. Or an
            `interpol.io.Transform` or a `Registration` to refine, linear or not.
        mirror: whether the ``auto`` start may be a mirror image.
        smoothness: multiplies the penalty on a rough deformation.
        control_spacing: the distance between control points, in each level's voxels.
        shrink: how much coarser than ``fixed`` the finest level is.
        levels: the number of resolutions. By default it follows from the size.
        iterations: the most steps of each fit.
        progress: whether to show a progress bar, which needs tqdm.
    """
    plan = make_plan(
        model,
        loss,
        iterations,
        fixed_mask=fixed_mask,
        moving_mask=moving_mask,
        fixed_points=fixed_points,
        moving_points=moving_points,
        points_weight=points_weight,
        start=start,
        mirror=mirror,
        smoothness=smoothness,
        control_spacing=control_spacing,
        shrink=shrink,
        levels=levels,
        progress=progress,
    )
    notices: list[str] = []
    try:
        result, quality = align(fixed, moving, plan, notices)
    except ValueError as error:
        if not notices:
            raise
        raise ValueError(f"{error} ({'; '.join(notices)})") from None
    if quality.doubtful:
        notices.append(f"the registration is doubtful: {quality.reason}")
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return result
