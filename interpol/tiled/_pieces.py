"""What the operators share: their options, and a tile computed piece by piece within a budget."""

import abc
import contextlib
import ctypes
import functools
import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import threadpoolctl
import torch
from dask.utils import format_bytes
from torch import Tensor

from interpol._core import codes
from interpol._core.arguments import margin_of
from interpol._core.arrays import to_tensor, torch_dtype
from interpol._core.types import is_level, narrowed
from interpol.io._resampling import blur
from interpol.io._values import around_missing, vote_labels
from interpol.primitives.prefilter import spline_coeff_nd
from interpol.tiled._boxes import Axis, Box, Region, as_box, halo_of, halves, shape_of, slices
from interpol.tiled._reading import Array, read

# Bytes, from which a tile takes long enough to hide a trim of the heap.
_LARGE_TILE = 1 << 22


@dataclass(frozen=True)
class Settings:
    """The engine's options, for one volume."""

    size: list[int]  # of the source's spatial axes
    order: list[int]
    bound: list[int]
    margin: float
    fill: float
    filters: list[int]  # the prefilter's order along each axis
    labels: bool
    stored: np.dtype[Any]  # the source's type
    dtype: np.dtype[Any]  # the result's
    physical: bool = False  # as `io.resample`: ITK's closed window and ties
    keeps_local: bool = False  # whether to keep NaN local even with no prefilter here
    sigmas: list[float] | None = None  # of a Gaussian that comes before the prefilter

    @functools.cached_property
    def real(self) -> torch.dtype:
        """The type of the arithmetic, which holds every value of the source and the result."""
        wide = np.finfo(np.result_type(self.stored, self.dtype, np.float32)).bits > 32
        return torch.float64 if wide else torch.float32

    @functools.cached_property
    def axes(self) -> list[Axis]:
        blurs = [math.ceil(3 * sigma) for sigma in self.sigmas or [0] * len(self.size)]
        columns = zip(self.size, self.order, self.bound, self.filters, blurs, strict=True)
        return [Axis(n, k, b, self.margin, halo_of(f, self.real) + r) for n, k, b, f, r in columns]

    def options(self) -> dict[str, Any]:
        """For `sample`."""
        options = {"interpolation": self.order, "bound": self.bound, "fill": self.fill}
        if self.physical:
            return options | {"margin": self.margin, "ties": "up"}
        return options | {"extrapolate": [margin_of(k) for k in range(3)].index(self.margin)}

    @property
    def masks(self) -> bool:
        """Whether samples that are not finite are left out. A prefilter would spread them."""
        blends = max(self.filters) > 1 or (self.keeps_local and not self.labels)
        return blends and self.stored.kind in "fc"

    @property
    def reads_levels(self) -> bool:
        """Whether the kernels sample the source's integers as they are."""
        direct = max(self.filters) < 2 and not self.sigmas and self.real == torch.float32
        return direct and is_level(torch_dtype(self.stored))

    @property
    def rounds_copies(self) -> bool:
        """Whether 64-bit integers are copied by way of float64."""
        wide = all(
            dtype.kind in "iu" and dtype.itemsize == 8 for dtype in (self.stored, self.dtype)
        )
        return wide and not self.labels and max(self.order) == 0

    def fills(self, box: Box) -> bool:
        """Whether the fill enters the box's prefilter."""
        return self.fill != 0 and any(
            axis.bound == codes.ZERO and (spans[0].start == 0 or spans[-1].stop == axis.size)
            for axis, spans in zip(self.axes, box, strict=True)
        )

    def box_bytes(self, box: Box) -> int:
        """The most that one channel of a box takes, from its reading to its coefficients."""
        stored, real = self.stored.itemsize, self.real.itemsize
        if self.labels:  # Floats are rounded, checked and made int64.
            real = 2 * stored + 8 if self.stored.kind == "f" else 0
        each = stored + max(stored, real)
        if max(self.filters) > 1:
            copies = len(box) + 4 if self.fills(box) else 2
            each = max(each, copies * real + (stored if self.stored.kind == "c" else 0))
        return math.prod(shape_of(box)) * (each + (2 * real if self.sigmas else 0))

    def converted(self, samples: Array) -> Array:
        """Real samples as the engine reads them. NumPy copies, since it asks for huge pages."""
        if self.labels or self.reads_levels:
            return to_tensor(samples, "source", only_read=True).numpy()
        dtype = f"f{self.real.itemsize}"
        return np.require(samples, dtype, ["C", "A", "W"])

    def coefficients(self, samples: Array, box: Box) -> Array:
        if self.sigmas:
            samples = blur(torch.from_numpy(samples), self.sigmas).numpy()
        if max(self.filters) < 2:
            return samples
        fill = self.fill if self.fills(box) else 0.0
        image, ndim = to_tensor(samples, "source", only_read=True), len(self.size)
        return spline_coeff_nd(
            image, self.filters, self.bound, ndim, fill=fill, dtype=self.real
        ).numpy()

    def store(self, values: Tensor, out: Array) -> None:
        if values.is_floating_point() and out.dtype.kind in "biu":
            values = narrowed(values, torch_dtype(out.dtype))
        torch.from_numpy(out).copy_(values)

    def store_fill(self, out: Array) -> None:
        if out.dtype.kind == "c" or self.labels:
            out[...] = int(self.fill) if out.dtype.kind in "biu" else self.fill
        else:
            self.store(torch.tensor(self.fill, dtype=self.real), out)


class Piece(abc.ABC):
    """The points of one region of the result."""

    region: Region
    box: Box | None  # None where every point gives the fill
    held: int = 0  # bytes, whatever the number of channels
    per_channel: int = 0  # bytes beside the box's
    converts = False  # whether `sample` takes the source's own type

    @abc.abstractmethod
    def sample(self, s: Settings, coefficients: Array, out: Array) -> None:
        """From the box, (C, *box), to the region, (C, *region)."""


class Geometry(abc.ABC):
    """Where the points of the result lie in the source."""

    @abc.abstractmethod
    def locate(self, s: Settings, region: Region, field: Any, room: int) -> Piece | None:
        """None if the points alone would take more than `room` bytes."""

    @abc.abstractmethod
    def steps(self) -> list[float]:
        """About how far a step along each axis of the result goes in the source."""

    @abc.abstractmethod
    def least(self, s: Settings) -> int:
        """The bytes for the smallest piece that is worth computing."""

    @abc.abstractmethod
    def record(self) -> dict[str, Any]:
        """In JSON's types. Outputs store it, so it is part of their format."""

    def field_box(self, region: Region) -> Box | None:
        """What `locate` reads of the field."""
        return None


@functools.cache
def _openmp() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="openmp")


def one_thread() -> Any:
    """Dask runs a task on each core. Unlike torch's, OpenMP's setting is this thread's alone."""
    torch.get_num_threads()  # Torch sets a new thread's count at its first use.
    return _openmp().limit(limits=1)


@functools.cache
def _trimmer() -> Any:
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def _return_freed_memory() -> None:
    """glibc keeps the chunks that each of Zarr's threads has freed, and they add up over a run."""
    if trim := _trimmer():
        trim(0)


def _pull(s: Settings, piece: Piece, box: Box, values: Tensor, fill: float) -> Tensor:
    s, samples = replace(s, fill=fill), values.numpy()
    out = np.empty([len(samples), *map(len, piece.region)], samples.dtype)
    piece.sample(s, s.coefficients(samples, box), out)
    return torch.from_numpy(out)


def _sample_around_missing(s: Settings, piece: Piece, box: Box, samples: Array, out: Array) -> None:
    pull = functools.partial(_pull, s, piece, box)
    data, sign = torch.from_numpy(samples), torch.ones((), dtype=s.real)
    if codes.DST1 in s.bound or codes.DST2 in s.bound:
        # These bounds negate what they mirror, and a sample's weight must not be negated.
        sign = torch.where(pull(torch.ones_like(data), 0.0) < 0, -sign, sign)
    values = around_missing(lambda *args: pull(*args).mul_(sign), data, s.fill)
    s.store(values.mul_(sign), out)


class _MissingSamplesError(Exception):
    """The pieces were sized for a source that has none."""


@dataclass(frozen=True)
class Job:
    settings: Settings
    geometry: Geometry
    room: int  # bytes for one piece
    expects_missing: bool = False  # whether pieces leave room for the weights of missing samples

    def _each(self, piece: Piece) -> int:
        """The bytes for each channel."""
        if piece.box is None:
            return 0
        s, weights = self.settings, 0
        if s.masks and self.expects_missing:
            count = 5 * math.prod(map(len, piece.region)) + 2 * math.prod(shape_of(piece.box))
            weights = count * s.real.itemsize
        elif s.labels and s.stored.kind == "f":  # The votes, and the floats that they become.
            weights = math.prod(map(len, piece.region)) * (9 + s.stored.itemsize)
        return piece.per_channel + s.box_bytes(piece.box) + weights

    def pieces(self, region: Region, field: Any) -> Iterator[Piece]:
        """Halves a spatial region until each part fits. A piece is dropped before the next."""
        piece = self.geometry.locate(self.settings, region, field, self.room)
        if piece is not None and piece.held + self._each(piece) <= self.room:
            yield piece
            return
        del piece
        if all(len(span) == 1 for span in region):
            raise ValueError(
                f"the memory budget is too small: the voxel at {[r.start for r in region]} of the "
                f"result needs more than the {format_bytes(self.room)} left beside its tile"
            )
        steps = self.geometry.steps()
        lengths = [(len(r) - 1) * max(step, 1e-3) for r, step in zip(region, steps, strict=True)]
        for half in halves(region, lengths.index(max(lengths))):
            yield from self.pieces(half, field)

    def _sample(self, s: Settings, piece: Piece, box: Box, held: list[Array], out: Array) -> None:
        """Takes real samples out of `held`, so that no more than two forms of them are alive."""
        samples = held.pop()
        if s.labels and s.stored.kind == "f":
            pull = functools.partial(_pull, s, piece, box)
            s.store(vote_labels(pull, torch.from_numpy(s.converted(samples)), s.fill), out)
            return
        if s.sigmas or s.masks:
            widened_later = False
        elif max(s.filters) > 1:
            # The prefilter widens integers into its own result, which saves a whole box.
            widened_later = not s.fills(box)
        else:
            widened_later = piece.converts
        if not widened_later:
            samples = s.converted(samples)
        if s.masks and not torch.from_numpy(samples).sum().isfinite():
            if not self.expects_missing:
                raise _MissingSamplesError
            _sample_around_missing(s, piece, box, samples, out)
            return
        samples = s.coefficients(samples, box)
        piece.sample(s, samples, out)

    def _channels(self, piece: Piece, box: Box, source: Any, lead: Region, out: Array) -> None:
        s, held = self.settings, [read(source, as_box(lead) + box).reshape(-1, *shape_of(box))]
        if s.rounds_copies and max(int(held[0].max()), -int(held[0].min())) > 2**53:
            raise ValueError("integers above 2**53 would be rounded; take them as labels")
        if s.stored.kind == "c":
            self._sample(replace(s, fill=0.0), piece, box, [held[0].imag], out.imag)
        held[0] = held[0].real
        self._sample(s, piece, box, held, out.real)

    def _compute(self, piece: Piece, source: Any, lead: Region, out: Array) -> None:
        if piece.box is None:
            self.settings.store_fill(out)
        elif not lead:
            self._channels(piece, piece.box, source, lead, out[None])
        else:
            # Channels that share a chunk are best read together.
            count = (self.room - piece.held) // self._each(piece)
            groups = [lead[-1][i : i + count] for i in range(0, len(lead[-1]), count)]
            outer = [[range(i, i + 1) for i in span] for span in lead[:-1]]
            for part in itertools.product(*outer, groups):
                target = out[slices(part, lead)][(0,) * len(outer)]
                self._channels(piece, piece.box, source, part, target)

    def _render(self, region: Region, source: Any, field: Any) -> Array:
        rank = len(region) - len(self.settings.size)
        lead, spatial = region[:rank], region[rank:]
        out = np.zeros([len(span) for span in region], self.settings.dtype)
        if out.size:
            with one_thread():
                for piece in self.pieces(spatial, field):
                    self._compute(piece, source, lead, out[(..., *slices(piece.region, spatial))])
                    del piece
        if out.nbytes >= _LARGE_TILE:
            _return_freed_memory()
        return out

    def render(self, region: Region, source: Any, field: Any = None) -> Array:
        """A region of the result, leading axes included."""
        with contextlib.suppress(_MissingSamplesError):
            return self._render(region, source, field)
        return replace(self, expects_missing=True)._render(region, source, field)
