"""DICOM images and series, through pydicom."""

import functools
import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interpol.io._files import RefusalError, extension, reading, require
from interpol.io._formats import dicom_pixels
from interpol.io._formats.header import Header, notice
from interpol.io._image import Array, Geometry

_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Frames at one position that differ in one of these are channels, and otherwise time points.
_CHANNEL_KEYS = [
    "ReferencedSegmentNumber",
    "EffectiveEchoTime",
    "EchoTime",
    "FrameType",
    "ImageType",
]
_TIME_KEYS = [
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "NominalCardiacTriggerDelayTime",
    "TriggerTime",
    "FrameReferenceTime",
    "AcquisitionNumber",
    "InstanceNumber",
]
_CENTIMETRES = 3  # the code for the unit of an ultrasound region


class _Frame:
    """One plane of a file. What the file says of it alone comes before what holds for all."""

    def __init__(self, dataset: Any, index: int) -> None:
        self.dataset, self.index = dataset, index
        groups = [*dataset.get("SharedFunctionalGroupsSequence", [])]
        if own := dataset.get("PerFrameFunctionalGroupsSequence"):
            groups.insert(0, own[index])
        macros = [e.value for group in groups for e in group if e.VR == "SQ" and not e.is_private]
        macros += [[dataset], dataset.get("DetectorInformationSequence")]
        self._sources = [macro[0] for macro in macros if macro]

    def get(self, *names: str, default: Any = None) -> Any:
        values = (source.get(name) for name in names for source in self._sources)
        return next((value for value in values if value not in (None, "")), default)

    @functools.cached_property
    def spacing(self) -> Array | None:
        """Between rows, and between columns."""
        stated = self.get("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
        for region in self.get("SequenceOfUltrasoundRegions", default=[]):
            if region.PhysicalUnitsXDirection == region.PhysicalUnitsYDirection == _CENTIMETRES:
                stated = stated or [10 * region.PhysicalDeltaY, 10 * region.PhysicalDeltaX]
        spacing = np.abs(np.broadcast_to(np.array(stated or 0, float), 2))
        return spacing if spacing.all() else None

    @functools.cached_property
    def matrix(self) -> Array:
        """Its columns are the normal, a step down, a step to the right, and the position."""
        cosines = self.get("ImageOrientationPatient", default=[1, 0, 0, 0, 1, 0])
        right, down = np.array(cosines, float).reshape(2, 3)
        normal, offset = np.cross(right, down), 0.0
        if offsets := self.get("GridFrameOffsetVector"):
            offsets = np.array(offsets, float, ndmin=1)
            offset = offsets[self.index] - offsets[0]
        elif "PerFrameFunctionalGroupsSequence" not in self.dataset or not self.is_placed:
            slices = np.array(self.get("SliceVector", default=[]), ndmin=1)
            number = slices[self.index] - 1 if slices.size else self.index
            offset = 0 if self.is_cine else number * float(self.get("SpacingBetweenSlices") or 1)
        position = np.array(self.get("ImagePositionPatient", default=[0, 0, 0]), float)
        steps = np.column_stack([down, right]) * (1 if self.spacing is None else self.spacing)
        return np.column_stack([normal, steps, position + offset * normal])

    @property
    def is_placed(self) -> bool:
        return self.get("ImagePositionPatient") is not None

    @property
    def is_cine(self) -> bool:
        return self.get("FrameTime", "FrameTimeVector") is not None

    @property
    def rescale(self) -> tuple[float, float]:
        slope = self.get("DoseGridScaling", "RescaleSlope", default=1)
        return float(slope) or 1.0, float(self.get("RescaleIntercept", default=0))


def is_dicom(path: Path) -> bool:
    """Old files have no preamble, and start with an element of group 2 or 8."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")


def _dataset(path: Path, **options: Any) -> Any:
    pydicom = require("pydicom")
    dataset = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        uid, (implicit, little) = pydicom.uid, dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def _image(path: Path) -> Any:
    """The header of an image, or the name of another kind of object, such as a report."""
    with reading(path):
        dataset = _dataset(path, defer_size=1024)
        if any(name in dataset for name in _PIXEL_DATA):
            return dataset
        kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        # Either of these comes after the class, so the class is not cut short.
        intact = "SeriesInstanceUID" in dataset or "DirectoryRecordSequence" in dataset
        if not kind or "Image" in kind.name or not (intact or kind.name.endswith("Storage")):
            raise RefusalError("the file is truncated, damaged or not DICOM: it has no pixels")
        return kind.name


def _series(folder: Path, series: str | None) -> list[Any]:
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for file in sorted(folder.iterdir()):
        visible = file.is_file() and not file.name.startswith(".")
        if not visible or not (extension(file) in (".dcm", ".ima") or is_dicom(file)):
            continue
        if not isinstance(dataset := _image(file), str):
            # A second copy of a file counts once. Some anonymisers give all files one UID.
            key = dataset.get("SOPInstanceUID") or file.name
            key += str([dataset.get("ImagePositionPatient"), dataset.get("InstanceNumber")])
            found[dataset.get("SeriesInstanceUID") or ""].setdefault(key, dataset)
    if not found:
        raise RefusalError("this folder holds no DICOM series")
    if series not in found and (series is not None or len(found) > 1):
        kinds = {uid: next(iter(files.values())).get("Modality") for uid, files in found.items()}
        listed = ", ".join(f"{uid} ({len(found[uid])} {kinds[uid]})" for uid in found)
        raise RefusalError(f"choose one of its DICOM series, as in {folder.name}@UID: {listed}")
    datasets = list(found[series or next(iter(found))].values())
    slices = [d for d in datasets if "LOCALIZER" not in (d.get("ImageType") or ())] or datasets
    if len(slices) < len(datasets):
        notice(folder, f"{len(datasets) - len(slices)} localizer images are left out")
    return slices


def _arrange(frames: list[_Frame]) -> tuple[list[list[_Frame]], int]:
    """For each position along the normal, its frames by time and channel; and the channels."""
    first = frames[0].matrix
    frames = sorted(frames, key=lambda frame: frame.matrix[:, 3] @ first[:, 0])
    gaps = np.diff([frame.matrix[:, 3] @ first[:, 0] for frame in frames], prepend=-np.inf)
    starts = np.flatnonzero(gaps > 0.02 * np.linalg.norm(first[:, 1:3], axis=0).min())
    places = [frames[a:b] for a, b in itertools.pairwise([*starts, len(frames)])]
    if len(places) == len(frames):
        return places, 1

    def channel(frame: _Frame) -> list[Any]:
        values = [frame.get(name, default=0) for name in _CHANNEL_KEYS]
        return [(v, "") if isinstance(v, int | float) else (0, str(v)) for v in values]

    def time(frame: _Frame) -> list[float]:
        return [*(float(frame.get(name, default=0)) for name in _TIME_KEYS), frame.index]

    layouts = set()
    for place in places:
        place.sort(key=lambda frame: (channel(frame), time(frame)))
        channels = [list(group) for _, group in itertools.groupby(place, channel)]
        layouts.add(tuple(len({tuple(time(frame)) for frame in c}) for c in channels))
        layouts.add(tuple(map(len, channels)))
        place[:] = itertools.chain(*zip(*channels, strict=False))
    if len(layouts) > 1 or len(set(*layouts)) > 1:
        raise RefusalError("some slices lie at the same position; one is missing or repeated")
    return places, len(layouts.pop())


def _geometry(places: list[list[_Frame]]) -> Geometry:
    first = places[0][0]
    matrix = first.matrix.copy()
    if len(places) == 1:
        matrix[:, 0] *= abs(float(first.get("SpacingBetweenSlices") or 1))
    else:
        # The step comes from the positions, which also hold a gantry's tilt.
        positions = np.array([[frame.matrix[:, 3] for frame in place] for place in places])
        matrix[:, 0] = step = (positions[-1, 0] - positions[0, 0]) / (len(places) - 1)
        even = positions[0, 0] + np.arange(len(places))[:, None, None] * step
        if (off := np.linalg.norm(positions - even, axis=-1).max()) > 0.1 * np.linalg.norm(step):
            gaps = np.linalg.norm(np.diff(positions[:, 0], axis=0), axis=1)
            raise RefusalError(
                f"the slices are unevenly spaced, {gaps.min():.3g} to {gaps.max():.3g} mm apart "
                f"and up to {off:.3g} mm off an even grid; one is missing, or the spacing changes"
            )
    shape = len(places), first.dataset.Rows, first.dataset.Columns
    return Geometry.from_matrix(shape, matrix).tagged(
        None, "pixel" if first.spacing is None else "mm"
    )


def _frames(path: Path, datasets: list[Any]) -> list[_Frame]:
    frames: list[_Frame] = []
    for dataset in datasets:
        if isinstance(dataset, str):
            raise RefusalError(f"this DICOM file is no image, but {dataset}")
        if "MOSAIC" in (dataset.get("ImageType") or ()):
            raise RefusalError("this is a Siemens mosaic; convert it to NIfTI with dcm2niix")
        count = int(dataset.get("NumberOfFrames") or 1)
        if count > 1 and "TotalPixelMatrixRows" in dataset:
            raise RefusalError("this is a tiled whole-slide image, which is not read")
        if count > Path(dataset.filename).stat().st_size:
            raise RefusalError(f"the file is truncated: it is too short for {count:,} frames")
        frames += [_Frame(dataset, index) for index in range(count)]
    if len(datasets) > 1 and not all(frame.is_placed for frame in frames):
        raise RefusalError("its files state no positions, so they are no volume; name one of them")
    sizes = {(d.Rows, d.Columns, dicom_pixels.samples(d)) for d in datasets}
    steps = np.array([frame.matrix[:, 1:3] for frame in frames])
    # The limit is a tenth of a pixel at the far corner.
    if len(sizes) > 1 or np.ptp(steps, axis=0).max() * max(*sizes) > 0.1 * np.abs(steps).max():
        raise RefusalError("the slices differ in size or orientation")
    if datasets[0].PhotometricInterpretation == "MONOCHROME1":
        notice(path, "it is MONOCHROME1: the values are as stored, and are shown with low as white")
    return frames


def read(path: Path, series: str | None) -> Header:
    frames = _frames(path, _series(path, series) if path.is_dir() else [_image(path)])
    places, channels = _arrange(frames)
    geometry, first = _geometry(places), places[0][0]
    dtype = np.result_type(*{dicom_pixels.value_type(f.dataset, *f.rescale) for f in frames})
    samples = dicom_pixels.samples(first.dataset)
    if samples > 1 and channels > 1:
        raise RefusalError("it holds several colour images at each position")

    def load() -> NDArray[Any]:
        out = np.empty((len(places[0]), samples, *geometry.shape), dtype)
        by_file = defaultdict(list)
        for z, place in enumerate(places):
            for volume, frame in enumerate(place):
                by_file[Path(frame.dataset.filename)].append((frame, out[volume, :, z]))
        for file, parts in by_file.items():
            with reading(file):
                array = dicom_pixels.decode(_dataset(file))
                for frame, plane in parts:
                    slope, intercept = frame.rescale
                    plain = (slope, intercept) == (1, 0) or "ModalityLUTSequence" in frame.dataset
                    plane[...] = (
                        array[frame.index] if plain else array[frame.index] * slope + intercept
                    )
        return out

    echo_planar = "EP" in first.get("ScanningSequence", default="")
    step = first.get("FrameTime") or (echo_planar and first.get("RepetitionTime"))
    times = len(places[0]) // channels
    name: str | None = "colour" if samples > 1 else "channel"
    axes = {"time": times, name: samples * channels}
    return Header(
        geometry, axes, dtype, load, {"time_step": step / 1e3 if step and times > 1 else None}
    )
