"""OME-Zarr images and plain Zarr arrays. `interpol.tiled` writes them."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from interpol.io._files import RefusalError, require
from interpol.io._formats.header import Header, notice
from interpol.io._image import Geometry
from interpol.io._units import millimetres, seconds

MARKERS = "zarr.json", ".zgroup", ".zarray"
# The attribute under which a tiled run keeps its record.
RECORD = "interpol"
PLACE = "spacing", "origin", "direction"

_TYPES = {"t": "time", "time": "time", "c": "channel", "channel": "channel"}
_TYPES |= dict.fromkeys("zyx", "space")
_ENDS = ("right", "left"), ("anterior", "posterior"), ("inferior", "superior")
# The anatomical orientations of axes, as vectors in LPS.
_ORIENTATIONS = {
    "-to-".join(ends[::sign]): sign * np.eye(3)[k]
    for k, ends in enumerate(_ENDS)
    for sign in (1, -1)
}


class Volume(NamedTuple):
    """A stored array, and what its axes mean."""

    array: Any
    axes: list[str | None]  # of the leading axes. "z" is a single slice that only pads a picture.
    order: list[int]  # takes the spatial axes to z, y, x
    place: dict[str, Any]  # what is known of `PLACE`, after that reordering
    unit: str | None = None
    time_step: float | None = None

    @property
    def geometry(self) -> Geometry:
        shape = [self.array.shape[len(self.axes) + k] for k in self.order]
        try:
            return Geometry(shape, **self.place).tagged(None, self.unit)
        except (TypeError, ValueError) as error:
            raise RefusalError(str(error).removeprefix("Geometry: ")) from error


def _order(names: Sequence[str]) -> list[int]:
    known = set(names) <= set("zyx")
    return sorted(range(len(names)), key=lambda k: "zyx".index(names[k]) if known else k)


def _flattened(steps: Any) -> Any:
    return [step for outer in steps for step in outer.get("transformations", [outer])]


def _multiscale(attributes: Any) -> tuple[Any, list[Any]]:
    """The first image of a group, validated, and its axes as they are stored."""
    image = attributes.get("ome", attributes)["multiscales"][0]
    if systems := image.get("coordinateSystems"):
        # Version 0.6. Transforms beyond the levels' own lead to other systems, which are optional.
        levels = [(d["path"], d["coordinateTransformations"]) for d in image["datasets"]]
        name = levels[0][1][0]["output"]
        name = name if isinstance(name, str) else name["name"]
        datasets = [{"path": p, "coordinateTransformations": _flattened(t)} for p, t in levels]
        image = {"axes": {s["name"]: s["axes"] for s in systems}[name], "datasets": datasets}
    if not isinstance(image.get("axes", [None])[0], dict):
        raise RefusalError("OME-Zarr before 0.4 has no geometry; name a level's folder inside it")
    axes = [{"type": _TYPES.get(axis["name"].lower())} | axis for axis in image["axes"]]
    bare = [{"name": axis["name"], "type": axis["type"]} for axis in axes]
    models, pydantic = require("yaozarrs.v05", "tiled"), require("pydantic", "tiled")
    try:
        return models.Multiscale.model_validate(image | {"axes": bare}), axes
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").split("\n\n")[0]
        where = ".".join(map(str, ("multiscales", *first["loc"])))
        raise RefusalError(f"it is not valid OME-Zarr, at {where}: {cause}") from error


def _lengths(axes: list[Any]) -> tuple[list[float], str | None]:
    """The millimetres in each axis' unit, and the unit of the last that states one."""
    units = [axis.get("unit") for axis in axes]
    if unknown := [u for u in units if u and u != "pixel" and millimetres(u) is None]:
        raise RefusalError(f"the unit of length {unknown[0]!r} is unknown")
    last = next(filter(None, reversed(units)), None)
    lengths = [millimetres(unit or last) or 1.0 for unit in units]
    return lengths, "mm" if last == "millimeter" else last


def _direction(path: Path, axes: list[Any]) -> Any:
    stated = [axis.get("orientation") for axis in axes]
    values: list[Any] = [
        value.get("value") if isinstance(value, dict) else value for value in stated
    ]
    if all(value in _ORIENTATIONS for value in values):
        return np.column_stack([_ORIENTATIONS[value][: len(axes)] for value in values])
    if any(values):
        notice(path, f"the orientations {values} are not those of LPS, and are ignored")
    return np.eye(len(axes))[::-1]


def _level(path: Path, group: Any, name: str | None) -> Volume | None:
    """The level of that name, or the finest."""
    image, axes = _multiscale(group.attrs)
    level = next((level for level in image.datasets if name in (None, level.path)), None)
    if level is None:
        return None
    array, scale, shift = group[level.path], np.ones(len(axes)), np.zeros(len(axes))
    if array.ndim != len(axes):
        raise RefusalError(f"it names {len(axes)} axes, and its array has shape {array.shape}")
    for step in [*level.coordinateTransformations, *(image.coordinateTransformations or [])]:
        factor = getattr(step, "scale", 1)
        scale, shift = scale * factor, shift * factor + getattr(step, "translation", 0)
    kinds = [axis["type"] for axis in axes]
    first = kinds.index("space")
    meanings = [kind if kind in ("time", "channel") else None for kind in kinds[:first]]
    # Converters give a picture a z of one slice, at 0 and with a scale of 1.
    padding = axes[first]["name"].lower(), array.shape[first], scale[first], shift[first]
    if len(axes) - first == 3 and padding == ("z", 1, 1, 0):
        first, meanings = first + 1, [*meanings, "z"]
    order = _order([axis["name"].lower() for axis in axes[first:]])
    index = [first + k for k in order]
    lengths, unit = _lengths([axes[k] for k in index])
    direction = _direction(path, [axes[k] for k in index])
    values = scale[index] * lengths, direction @ (shift[index] * lengths), direction
    step = seconds(axes[0].get("unit")) if kinds[0] == "time" else None
    time_step = step * scale[0] if step and scale[0] > 0 else None
    return Volume(array, meanings, order, dict(zip(PLACE, values, strict=True)), unit, time_step)


def _plain(array: Any, ndim: int | None) -> Volume:
    place = {key: array.attrs[key] for key in PLACE if key in array.attrs}
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    names = [str(name).lower() for name in names or [None] * array.ndim]
    kinds = [_TYPES.get(name) for name in names]
    stated = [len(value) for value in place.values() if isinstance(value, list)]
    ndim = next(filter(None, [*stated, kinds.count("space"), ndim, min(array.ndim, 3)]), 1)
    if array.ndim < ndim:
        raise RefusalError(f"an array of shape {array.shape} is not {ndim}-d")
    if {"time", "channel"} & set(kinds[-ndim:]):
        raise RefusalError(f"its spatial axes must come last, and its axes are {names}")
    order = _order(names[-ndim:]) if "direction" not in place else list(range(ndim))
    if np.shape(place.get("spacing", 1)) == (ndim,):
        place["spacing"] = [place["spacing"][k] for k in order]
    meanings = [None if kind == "space" else kind for kind in kinds[:-ndim]]
    if ndim == 2 and names[-3:-2] == ["z"] and array.shape[-3] == 1:
        meanings[-1] = "z"
    return Volume(array, meanings, order, place, None, array.attrs.get("time_step"))


def _is_image(group: Any) -> bool:
    return bool(group.attrs.get("ome", group.attrs).get("multiscales"))


def open_volume(path: Path, series: str | None = None, ndim: int | None = None) -> Volume:
    """An image's finest level, a level, or an array, with `ndim` spatial axes if it says none."""
    zarr = require("zarr", "tiled")
    store = path if path.is_dir() else zarr.storage.ZipStore(path, mode="r")
    node = zarr.open(store, path=series, mode="r")
    record = node.attrs.get(RECORD)
    if isinstance(record, dict) and record.get("finished") is False:
        raise RefusalError("it is unfinished; resume the run that writes it")
    if isinstance(node, zarr.Array):
        folder = (path / (series or "")).resolve()
        if any((folder.parent / name).is_file() for name in MARKERS[:2]):
            parent = zarr.open_group(folder.parent, mode="r")
            # If the image around it is refused, a level is still a plain array.
            with contextlib.suppress(RefusalError):
                if _is_image(parent) and (volume := _level(path, parent, folder.name)):
                    return volume
        return _plain(node, ndim)
    if _is_image(node) and (volume := _level(path, node, None)):
        return volume
    inside = sorted(set(node.keys()) - {"OME"})
    if inside == ["0"] and "bioformats2raw.layout" in node.attrs.get("ome", node.attrs):
        return open_volume(path, f"{node.path}/0", ndim)
    raise RefusalError(f"it is a group; name one of {inside[:20]} inside it")


def read(path: Path, series: str | None) -> Header:
    volume = open_volume(path, series)
    array, count = volume.array, len(volume.axes)
    if "spacing" not in volume.place:
        notice(path, "the array has no attribute `spacing`, which is taken as 1")
    axes = [(name, n) for name, n in zip(volume.axes, array.shape, strict=False) if n != 1]
    names = [name for name, _ in axes]
    if names == [None, None]:
        names = ["time", "channel"]
        notice(path, "its two leading axes have no names, and are taken as time and channels")
    if len(names) > 1 + (names[:1] == ["time"]):
        raise RefusalError(f"its leading axes must be time, then channels; they are {axes}")
    return Header(
        volume.geometry,
        {name: n for name, (_, n) in zip(names, axes, strict=True)},
        array.dtype,
        lambda: array[...].transpose(*range(count), *(count + k for k in volume.order)),
        {"time_step": volume.time_step if "time" in names else None},
    )


def names_of(axes: Sequence[str | None], ndim: int) -> list[str | None]:
    """Zarr's names for leading axes with these meanings, and for the spatial ones."""
    names = ({"time": "t", "z": "z", None: None}.get(axis, "c") for axis in axes)
    return [*names, *[*[None] * ndim, *"zyx"][-ndim:]]


def describe(
    levels: list[Geometry], axes: Sequence[str | None], time_step: float | None, method: str
) -> dict[str, Any]:
    """The metadata of OME-Zarr 0.5, for arrays named 0, 1 and so on."""
    finest, ndim = levels[0], levels[0].ndim
    names = [name or "c" for name in names_of(axes, ndim)]
    if ndim not in (2, 3) or names != [name for name in "tczyx" if name in names]:
        raise ValueError(
            f"OME-Zarr holds time, channels and 2 or 3 spatial axes, in that order, and this image "
            f"has {ndim} after {tuple(axes)}; use a plain *.zarr"
        )
    units = ("angstrom", "nanometer", "micrometer", "centimeter", "meter")
    stated = (unit for unit in units if millimetres(unit) == millimetres(finest.file_unit))
    unit = None if finest.file_unit == "pixel" else next(stated, "millimeter")
    entries: list[dict[str, Any]] = [{"name": name, "type": _TYPES[name]} for name in names]
    for entry in entries:
        if found := {"space": unit, "time": time_step and "second"}.get(entry["type"]):
            entry["unit"] = found
    direction = finest.direction.round()
    if np.abs(finest.direction - direction).max() > 1e-6:
        raise ValueError("OME-Zarr cannot hold oblique axes; use a plain *.zarr, .nrrd or .nii.gz")
    if (direction != np.eye(ndim)[::-1]).any():
        for entry, column in zip(entries[-ndim:], direction.T, strict=True):
            value = next(name for name, v in _ORIENTATIONS.items() if (v[:ndim] == column).all())
            entry["orientation"] = {"type": "anatomical", "value": value}

    def step(kind: str, leading: list[float], lengths: Any) -> dict[str, Any]:
        values = [float(f"{length / (millimetres(unit) or 1):.15g}") + 0 for length in lengths]
        return {"type": kind, kind: leading + values}

    scales = [(axis == "time" and time_step) or 1.0 for axis in axes]
    datasets = [
        {
            "path": str(k),
            "coordinateTransformations": [
                step("scale", scales, level.spacing),
                step("translation", [0.0] * len(axes), direction.T @ level.origin),
            ],
        }
        for k, level in enumerate(levels)
    ]
    image = {"name": "image", "type": method, "axes": entries, "datasets": datasets}
    return {"ome": {"version": "0.5", "multiscales": [image]}}
