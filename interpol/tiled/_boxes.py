"""The part of a volume that some points need.

Note [Boxes]: a box is a small volume that stands in for the whole one. The engine, given the box,
the volume's own options and the coordinates less an origin, returns what the volume would give.
- An edge of the volume that a tap or the window reaches is an edge of the box, so the engine
  applies the bound, the fill and the window there. A box that wraps leaves out its middle instead.
- Every other edge lies a halo away from the taps, and the prefilter has forgotten it by then.
- The origin is even, so that order 0 rounds ties as it would in the volume.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from interpol._core import codes, filters

# One range for each axis.
Region = tuple[range, ...]
# Along each axis, the ranges that are laid end to end.
Box = tuple[tuple[range, ...], ...]

# What may remain of a false edge at the taps, relative to the samples.
_DECAY = {torch.float32: 1e-6, torch.float64: 1e-12}


def halo_of(order: int, real: torch.dtype) -> int:
    """How many samples beyond the taps the prefilter of that order needs."""
    if order < 2:
        return 0
    pole = max(abs(z) for z in filters.recursion(order, real).poles)
    return math.ceil(math.log(_DECAY[real]) / math.log(pole))


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(sum(map(len, spans)) for spans in box)


def as_box(region: Region) -> Box:
    return tuple((span,) for span in region)


def slices(region: Region, within: Region | None = None) -> tuple[Any, ...]:
    starts = [0] * len(region) if within is None else [span.start for span in within]
    return tuple(slice(r.start - s, r.stop - s) for r, s in zip(region, starts, strict=True))


def halves(region: Region, axis: int) -> list[Region]:
    span, middle = region[axis], len(region[axis]) // 2
    return [(*region[:axis], half, *region[axis + 1 :]) for half in (span[:middle], span[middle:])]


def block_shape(shape: Sequence[int], most: int) -> list[int]:
    """Powers of two, as even as the shape allows, for blocks of at most `most` elements."""
    block = [1 << max(n - 1, 0).bit_length() for n in shape]
    while math.prod(map(min, block, shape)) > max(most, 1):
        block[block.index(max(block))] //= 2
    return [max(min(b, n), 1) for b, n in zip(block, shape, strict=True)]


def blocks(region: Region, most: int) -> Iterator[Region]:
    shape = block_shape([len(span) for span in region], most)
    cuts = zip(region, shape, strict=True)
    return itertools.product(*([r[i : i + n] for i in range(0, len(r), n)] for r, n in cuts))


class Axis(NamedTuple):
    size: int
    order: int
    bound: int
    margin: float = codes.NO_WINDOW
    halo: int = 0

    @property
    def reach(self) -> int:
        """No tap lies further from its point."""
        return self.order // 2 + 1

    @property
    def repeats(self) -> bool:
        """Whether points anywhere beyond the edges read the whole axis over again."""
        return self.margin < 0 and self.bound > codes.REPLICATE

    def misses(self, low: float, high: float) -> bool:
        """Whether every point from low to high gives the fill."""
        if self.margin < 0 and self.bound != codes.ZERO:
            return False
        margin = self.margin if self.margin >= 0 else self.reach
        return high < -margin or low > self.size - 1 + margin

    def cover(self, low: float, high: float) -> tuple[tuple[range, ...], int]:
        """The box of the points from low to high, and its origin. See Note [Boxes]."""
        n, pad = self.size, self.reach + self.halo
        if not self.repeats:
            low, high = (min(max(x, 0), n - 1) for x in (low, high))
        elif max(-low, high) > 2**52:  # No origin could be subtracted exactly.
            return (range(n),), 0
        first, last = math.floor(low) - pad, math.ceil(high) + pad
        if self.bound == codes.DFT:
            return self._wrapped(first - first % 2, last)
        if self.repeats:
            return self._mirrored(first, last)
        first = max(first - first % 2, 0)
        return (range(first, min(last + 1, n)),), first

    def _wrapped(self, first: int, last: int) -> tuple[tuple[range, ...], int]:
        n = self.size
        seam = last - last % n
        head = last - seam + 1
        head += head % 2
        if last - first + 2 >= n:
            return (range(n),), first - first % (2 * n) if self.repeats else 0
        if seam <= first:
            return (range(first - seam, last - seam + 1),), first
        return (range(head), range(first - seam + n, n)), first - head if seam else 0

    def _mirrored(self, first: int, last: int) -> tuple[tuple[range, ...], int]:
        n, mirror = self.size, -codes.MIRROR_GAPS[self.bound] / 2
        length = max(int(n - 1 - 2 * mirror), 1)  # from one mirror to the next
        copies = [(i - math.ceil(mirror)) // length for i in (first, last)]
        ends = [
            int(2 * mirror) + (k + 1) * length - i if k % 2 else i - k * length
            for i, k in zip((first, last), copies, strict=True)
        ]
        ends += [n - 1 if k % 2 else 0 for k in range(copies[0] + 1, copies[1] + 1)[:2]]
        start, stop = min(max(min(ends), 0), n - 1), min(max(ends) + 1, n)
        start, k = start - start % 2, copies[0]
        return (range(start, stop),), (k + 1) * length - start if k % 2 else k * length + start
