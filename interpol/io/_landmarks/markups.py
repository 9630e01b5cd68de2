"""Slicer's `.mrk.json`."""

import copy
import json
import math
from typing import Any

import numpy as np

from interpol.io._files import RefusalError
from interpol.io._image import Array
from interpol.io._landmarks.frames import Column, Sheet, interpret, words

# A plane or a region also has axes and a size, which moving its points would leave behind.
_KINDS = "fiducial", "line", "angle", "curve", "closedcurve"


def _position(point: dict[str, Any]) -> list[float]:
    status = str(point.get("positionStatus", "defined")).strip().lower()
    position = point.get("position")
    if status in ("undefined", "missing") or position in (None, ""):
        return [math.nan] * 3
    numeric = isinstance(position, list) and all(type(x) in (int, float) for x in position)
    if not numeric or len(position) != 3 or not np.isfinite(position).all():
        raise RefusalError(f"a position must be 3 numbers, got {json.dumps(position)[:60]}")
    return position


def _scale(markup: dict[str, Any], ndim: int) -> Array:
    if str(kind := markup.get("type", "Fiducial")).strip().lower() not in _KINDS:
        raise RefusalError(f"a markup of type {kind} is not a list of points")
    unit = markup.get("coordinateUnits") or "mm"  # A name, or a code with the name first.
    notes = words(f"{markup.get('coordinateSystem') or 'LPS'} {np.ravel(unit)[0]}")
    return interpret([Column(axis, notes) for axis in range(ndim)])[0]


def parse(text: str, ndim: int) -> Sheet:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise RefusalError(f"this is not valid JSON: {error}") from error
    rows = [
        (_position(point)[:ndim], scale)
        for markup in document.get("markups", [])
        for scale in [_scale(markup, ndim)]
        for point in markup.get("controlPoints", [])
    ]
    if not rows:
        raise RefusalError("found no landmarks: expected Slicer's markups, with controlPoints")

    def render(values: Array) -> str:
        result = copy.deepcopy(document)
        points = (point for m in result["markups"] for point in m.get("controlPoints", []))
        for point, position in zip(points, values, strict=True):
            if np.isfinite(position).all():
                point["position"][:ndim] = (position.round(12) + 0).tolist()
        # Lengths and angles have changed, and Slicer computes them again.
        for measurement in (part for m in result["markups"] for part in m.get("measurements", [])):
            for key in "value", "controlPointValues":
                measurement.pop(key, None)
        return json.dumps(result, indent=4, ensure_ascii=False) + "\n"

    values, scale = (np.array(part, float) for part in zip(*rows, strict=True))
    return Sheet(values, scale, True, False, render)
