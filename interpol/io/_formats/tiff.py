"""TIFF, with ImageJ's and OME's metadata, through tifffile."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interpol.io._files import RefusalError, extension, require
from interpol.io._formats.header import (
    Header,
    colour_table,
    is_colour,
    logged,
    note,
    notice,
    orient,
    read_note,
    stored_type,
    to_array,
    with_note,
)
from interpol.io._image import Geometry, Image
from interpol.io._units import millimetres, seconds

_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "µm"}
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6  # photometric codes
_PREMULTIPLIED, _ALPHA = 1, 2  # kinds of extra sample
_NOTE = 65071  # a tag of the private range

# The size of a step along each of tifffile's axes, and its unit.
Steps = dict[str, tuple[float | None, str | None]]


def _check_whole(tiff: Any) -> None:
    """tifffile reads a stack that is cut short as a shorter one."""
    file, end = tiff.filehandle, tiff.pages.next_page_offset
    file.seek(end or 0)
    if file.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize) and not tiff.is_scanimage:
        raise RefusalError(f"the file is truncated or damaged after {len(tiff.pages)} pages")
    count = (tiff.imagej_metadata or {}).get("images", 0)
    if count > len(tiff.pages) and tiff.series[0].kind == "generic":
        raise RefusalError(f"the file is truncated: ImageJ wrote {count} planes")


def _choose(path: Path, tiff: Any, series: str | None) -> list[int]:
    """Pages that were appended one by one are series of their own, and make one stack."""
    found = tiff.series
    indices = [str(i) for i in range(len(found))]
    if series in indices:
        return [int(series)]
    alike = len({(s.shape, s.dtype) for s in found}) == 1 and all(len(s) == 1 for s in found)
    if series is None and (len(found) == 1 or (alike and not tiff.is_ome)):
        return list(range(len(found)))
    listed = ", ".join(f"{i} {s.shape}" for i, s in enumerate(found[:8])) + ", ..." * (
        len(found) > 8
    )
    if series is None and all(4 * s.size <= found[0].size for s in found[1:]):
        notice(path, f"the first and largest of its series is read: {listed}")
        return [0]
    raise RefusalError(f"choose one of its series, as in {path.name}@0: {listed}")


def _steps(tiff: Any, index: int) -> Steps:
    page = tiff.series[index].keyframe
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    ratios = {axis: page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "YX"}
    steps: Steps = {axis: (b / a if a else None, unit) for axis, (a, b) in ratios.items()}
    if tiff.series[index].kind == "ome":
        images = require("tifffile").xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (images[index] if isinstance(images, list) else images)["Pixels"]
        keys = {axis: f"PhysicalSize{axis}" for axis in "ZYX"} | {"T": "TimeIncrement"}
        return (steps if unit else {}) | {
            axis: (pixels[key], pixels.get(f"{key}Unit", "s" if axis == "T" else "µm"))
            for axis, key in keys.items()
            if key in pixels
        }
    if lsm := tiff.lsm_metadata:
        steps = {axis: (lsm[f"VoxelSize{axis}"], "m") for axis in "ZYX"}
        return steps | {"T": (lsm.get("TimeIntervall"), "s")}
    if not (imagej := tiff.imagej_metadata):
        return steps if unit else {}
    sizes = {axis: size or 1 for axis, (size, _) in steps.items()}
    sizes |= {"Z": abs(imagej.get("spacing", 1)), "T": imagej.get("finterval")}
    for axis, size in sizes.items():
        default = "s" if axis == "T" else imagej.get("unit", unit or "pixel")
        name = str(imagej.get(f"{axis.lower()}unit", default))
        # ImageJ escapes what is not ASCII, as in \u00B5m.
        steps[axis] = size, name.encode("latin-1", "backslashreplace").decode("unicode_escape")
    return steps


def _spacing(path: Path, steps: Steps, names: str) -> tuple[list[float], str | None]:
    """In millimetres, and the unit that the file states."""
    stated = {axis: steps[axis] for axis in names if all(steps.get(axis, [None]))}
    sizes = {axis: float(n or 0) * (millimetres(unit) or 1) for axis, (n, unit) in stated.items()}
    unit = stated["X"][1] if "X" in stated else None
    if not unit or not millimetres(unit):
        if strange := unit and not unit.startswith("pixel"):
            notice(path, f"the unit {unit!r} is no known length, and is taken as millimetres")
        return [sizes.get(axis, 1.0) for axis in names], None if strange else "pixel"
    if "Z" in names and "Z" not in sizes:
        # ITK takes 1 mm, which would be a thousand pixels of a micrograph.
        sizes["Z"] = 1.0 if unit in ("inch", "cm", "mm") else millimetres(unit) or 1.0
        if not math.isclose(sizes["X"], sizes["Z"], rel_tol=1e-4):
            notice(path, f"it states no distance between slices, so {sizes['Z']:g} mm is taken")
    return [sizes.get(axis, sizes["X"]) for axis in names], unit


def _roles(axes: str, shape: tuple[int, ...]) -> list[str]:
    """T, C, Z, Y or X for each axis. The last one of no stated meaning holds the slices."""
    roles = ["C" if axis not in "TZYX" else axis for axis in axes]
    unnamed = [i for i, axis in enumerate(axes) if axis in "IQ" and shape[i] > 1]
    if unnamed and "Z" not in axes:
        roles[unnamed[-1]] = "Z"
    return roles


def _tables(page: Any, imagej: bool) -> dict[str, Any]:
    """A colour map that changes gradually, or is ImageJ's, is a way to show intensities."""
    if page.photometric == _WHITE_IS_ZERO and page.bitspersample in (1, 8):
        return {"lookup": np.arange(255, -1, -1).repeat(3).reshape(-1, 3)}
    if page.colormap is None or page.samplesperpixel > 1:
        return {}
    table = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(int)
    jumps = np.abs(np.diff(table, axis=0)).max(1)
    gradual = jumps.sum() < 24 * np.count_nonzero(jumps)
    return {"lookup" if imagej or gradual or page.photometric != _PALETTE else "palette": table}


def _missing_as_nan(array: NDArray[Any], no_data: float, colour: bool) -> NDArray[Any]:
    missing = array == (array.dtype.type(no_data) if array.dtype.kind == "f" else no_data)
    missing = missing.all(1, keepdims=True) if colour else missing
    return np.where(missing, np.float32("nan"), array) if missing.any() else array


def read(path: Path, series: str | None) -> Header:
    tifffile = require("tifffile")
    with logged("tifffile", path), tifffile.TiffFile(path) as tiff:
        _check_whole(tiff)
        chosen = _choose(path, tiff, series)
        first = tiff.series[chosen[0]]
        page, steps = first.keyframe, _steps(tiff, chosen[0])
        pages = [p for i in chosen for p in tiff.series[i].pages]
        if any(p is None for p in pages):
            raise RefusalError("some of its planes, or the files that hold them, are missing")
        files = {Path(p.parent.filehandle.path) for p in pages}
        details = _tables(page, tiff.is_imagej) | {"profile": page.iccprofile}
        orientation, facts = page.tags.valueof("Orientation", 1), page.tags.valueof(_NOTE)
        no_data = page.tags.valueof("GDAL_NODATA")
        if page.is_geotiff:
            notice(path, "its place on the Earth is not read")
    if first.dtype is None or not first.size:
        raise RefusalError("the image has no voxels, or their type is unknown")
    shape = (len(chosen), *first.shape)
    roles = _roles("I" + first.axes, shape)
    sizes = {
        r: math.prod(n for n, own in zip(shape, roles, strict=True) if own == r) for r in "TCZYX"
    }
    names = "Z" * (sizes["Z"] > 1) + ("XY" if orientation in (5, 6, 7, 8) else "YX")
    spacing, unit = _spacing(path, steps, names)
    geometry = Geometry([sizes[axis] for axis in names], spacing).tagged(None, unit)
    step, time_unit = steps.get("T", (None, None))
    if step and sizes["T"] > 1 and (factor := seconds(time_unit)):
        details["time_step"] = abs(step) * factor

    extras = tuple(page.extrasamples)
    base = {_BLACK_IS_ZERO: 1, _RGB: 3, _YCBCR: 3}.get(page.photometric, 0)
    colour = sizes["C"] == page.samplesperpixel == base + (extras in ((_ALPHA,), (_PREMULTIPLIED,)))
    # YCbCr is converted by the JPEG codec alone.
    colour &= page.photometric != _YCBCR or page.compression in (6, 7)
    unnamed = any(
        axis in "IQ" and role == "C" for axis, role in zip(first.axes, roles[1:], strict=True)
    )
    # ITK marks all alpha as premultiplied, though it multiplies nothing.
    premultiplied = colour and extras == (_PREMULTIPLIED,) and page.software != "InsightToolkit"

    def load() -> NDArray[Any]:
        if page.compression != 1:
            require("imagecodecs")
        with logged("tifffile"), tifffile.TiffFile(path) as tiff:
            parts = [tiff.series[i].asarray() for i in chosen]
        array = np.stack(parts) if len(parts) > 1 else parts[0][None]
        array = array.transpose(sorted(range(len(roles)), key=lambda i: "TCZYX".index(roles[i])))
        array = orient(array.reshape(list(sizes.values())), orientation)
        if premultiplied:
            opaque = np.iinfo(array.dtype).max if array.dtype.kind != "f" else 1
            plain = array[:, :-1] / np.where(array[:, -1:], array[:, -1:] / opaque, 1)
            array[:, :-1] = plain if opaque == 1 else plain.round().clip(0, opaque)
        if no_data is not None and "palette" not in details:
            return _missing_as_nan(array, float(no_data.replace(",", ".")), colour)
        return array * np.uint8(255) if array.dtype == bool else array

    axes = {"time": sizes["T"], "colour" if colour else None if unnamed else "channel": sizes["C"]}
    dtype = first.dtype if no_data is None else np.promote_types(first.dtype, np.float32)
    header = Header(geometry, axes, dtype, load, details, sorted(files))
    return with_note(header, read_note(facts) if orientation == 1 else {})


def obstacle(kind: str, image: Image) -> str | None:
    if stored_type(image).name in ("int64", "uint64"):
        return f"{kind} cannot hold {stored_type(image)}"
    return None


def _imagej_options(image: Image, in_pixels: bool) -> dict[str, Any]:
    spacing = image.geometry.spacing
    # A resolution is a ratio of 32-bit integers, which nanometres would overflow.
    unit, scale = ("pixel", 1) if in_pixels else ("um", 1e3) if spacing.min() < 1e-3 else ("mm", 1)
    facts = {"axes": "TZCYXS", "unit": unit, "spacing": (1, *(scale * spacing))[-3]}
    facts |= {"finterval": image.time_step} if image.time_step else {}
    return {"imagej": True, "resolution": tuple(1 / scale / spacing[:-3:-1]), "metadata": facts}


def _ome_options(image: Image, in_pixels: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {"axes": "TZCYXS" if is_colour(image) else "TZCYX"}
    facts |= {"TimeIncrement": image.time_step} if image.time_step else {}
    for axis, size in zip("" if in_pixels else "XYZ", image.geometry.spacing[::-1], strict=False):
        facts |= {f"PhysicalSize{axis}": 1e3 * size, f"PhysicalSize{axis}Unit": "µm"}
    return {"ome": True, "metadata": facts}


def write(image: Image, path: Path) -> None:
    """A picture is a plain TIFF. A stack is ImageJ's, or OME's where ImageJ cannot hold it."""
    colour, in_pixels = is_colour(image), image.geometry.file_unit == "pixel"
    # The axes are TZCYXS. Colours lie along S, and other components along C.
    array = to_array(image).reshape(-1, image.components, *(1, *image.shape)[-3:], 1)
    array = array.swapaxes(1, -1 if colour else 1).swapaxes(1, 2)
    options: dict[str, Any] = {
        "photometric": "rgb" if colour and image.components > 2 else "minisblack",
        "extrasamples": ["unassalpha"] if colour and image.components != 3 else None,
        "planarconfig": "contig" if colour else None,
        "iccprofile": image.profile,
        "extratags": [(_NOTE, "s", 0, note(image, placement=True), True)],
    }
    if (table := colour_table(image)) is not None:
        colormap = np.zeros((3, 256), np.uint16)
        colormap[:, : len(table)] = table[:, :3].T.astype(np.uint16) * 257
        options |= {"photometric": "palette", "colormap": colormap}
    fits_imagej = array.dtype.name in (("uint8",) if colour else ("uint8", "uint16", "float32"))
    fits_imagej &= not options["extrasamples"] and array.nbytes < 2**32 - 2**25
    picture = math.prod(array.shape[:3]) == 1
    if extension(path).startswith(".ome") or not (picture or fits_imagej):
        array = array if colour else array[..., 0]
        options |= _ome_options(image, in_pixels)
    elif picture:
        array, options["metadata"] = array[0, 0, 0] if colour else array[0, 0, 0, ..., 0], None
        if not in_pixels:
            per_cm = tuple(10 / image.geometry.spacing[:-3:-1])
            options |= {"resolution": per_cm, "resolutionunit": "centimeter"}
    else:
        options |= _imagej_options(image, in_pixels)
    require("tifffile").imwrite(path, array, **options)
