"""RoI align over a feature pyramid, at torchvision's import path."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from interpol._core.arguments import PerAxis
from interpol._core.types import real_dtype
from interpol._dispatch.fx import tracer_of
from interpol._dispatch.ragged import Ragged, listed, outline
from interpol.ops._utils import BroadcastingList2, as_bins, as_rois, describe
from interpol.ops.regions.upright import aligned_boxes, mean_of_samples, roi_align

__all__ = ["LevelMapper", "MultiScaleRoIAlign"]


class LevelMapper:
    """Gives each box its level of the pyramid, counted from ``k_min``."""

    def __init__(
        self,
        k_min: int,
        k_max: int,
        canonical_scale: int = 224,
        canonical_level: int = 4,
        eps: float = 1e-6,
    ) -> None:
        self.k_min, self.k_max, self.eps = k_min, k_max, eps
        self.s0, self.lvl0 = canonical_scale, canonical_level

    def __call__(self, boxlists: list[Tensor]) -> Tensor:
        boxes = (boxlists[0] if len(boxlists) == 1 else torch.cat(boxlists)).detach()
        boxes = boxes.to(real_dtype([boxes.dtype]))
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1) / self.s0**2
        # The shift plus half the logarithm, in one kernel. A NaN or inverted box has no size.
        level = torch.rsub(areas.log2(), self.lvl0 - self.k_min + self.eps, alpha=-0.5)
        return level.nan_to_num(0.0).clamp(0, self.k_max - self.k_min).long()


def _octave(scale: float) -> int:
    return int(round(-math.log(scale) / math.log(2.0)))  # noqa: RUF046  TorchScript's is a float


def _nearest_octave(image: int, map: int) -> int:
    """round(log2(image / map)), by comparisons, which do not tie a compiled program to one size."""
    octave = 0
    while octave < 30 and image * image > 2 * map * map * (1 << 2 * octave):
        octave += 1
    while octave <= 0 and map * map > 2 * image * image * (1 << -2 * octave):
        octave -= 1
    return octave


def _infer_scales(maps: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    if len(image_shapes) == 0:
        raise ValueError("MultiScaleRoIAlign: image_shapes must not be empty")
    height = max([shape[0] for shape in image_shapes])
    if height < 1:
        raise ValueError(f"MultiScaleRoIAlign: images must not be empty, got {image_shapes}")
    scales = [0.5 ** _nearest_octave(height, map.shape[-2]) for map in maps]
    if any([scales[i] < scales[i + 1] for i in range(len(scales) - 1)]):
        raise ValueError(
            f"MultiScaleRoIAlign: the maps must come finest first, got scales {scales}"
        )
    return scales


def _map_numbers(levels: Tensor, scales: list[float]) -> Tensor:
    """The map whose octave is nearest each level, and the finer of two."""
    octaves = [_octave(scale) - _octave(scales[0]) for scale in scales]
    numbers = torch.zeros_like(levels)
    for i in range(1, len(scales)):
        if octaves[i] > octaves[i - 1]:
            numbers = torch.where(2 * levels > octaves[i - 1] + octaves[i], i, numbers)
    return numbers


class MultiScaleRoIAlign(nn.Module):
    """Pools each box from the map of a pyramid that suits its size.

    Args:
        featmap_names: the maps to use. They are taken in the dict's order, finest first.
        output_size, sampling_ratio, interpolation, box_grad: as for `roi_align`.
        canonical_scale, canonical_level: a box with that side is pooled from that octave.

    Each call infers its maps' scales and leaves them in ``scales``, unless you have set that.
    """

    scales: list[float] | None
    map_levels: LevelMapper | None
    _inferred: list[float] | None  # `scales`, as the last call left it

    def __init__(
        self,
        featmap_names: list[str],
        output_size: BroadcastingList2[int],
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
        interpolation: PerAxis = "linear",
        box_grad: bool = False,
    ) -> None:
        super().__init__()
        self.featmap_names, self.sampling_ratio = featmap_names, sampling_ratio
        self.output_size = tuple(as_bins("MultiScaleRoIAlign", output_size, 2))  # type: ignore[arg-type]
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level
        self.interpolation, self.box_grad = interpolation, box_grad
        self.scales, self.map_levels = None, None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "scales":
            self._inferred = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_inferred": state["scales"]} | state)

    def _scales(self, maps: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
        scales, inferred = self.scales, self._inferred
        if scales is not None and (inferred is None or inferred != scales):
            if len(scales) != len(maps):
                raise ValueError(
                    f"MultiScaleRoIAlign: got {len(maps)} maps, but {len(scales)} scales were set"
                )
            return scales
        found = _infer_scales([outline(m) for m in maps], image_shapes)
        self.scales = found
        self._inferred = found.copy()
        return found

    @torch.jit.unused
    def _pool_ragged(
        self, maps: list[Tensor], rois: Tensor, scales: list[float], level: Tensor
    ) -> Tensor:
        rows = [(level == i).nonzero()[:, 0] for i in range(len(maps))]
        options: Any = {
            "sampling_ratio": self.sampling_ratio,
            "interpolation": self.interpolation,
            "box_grad": self.box_grad,
        }
        parts = [
            roi_align(m, rois[r], self.output_size, s, **options)
            for m, r, s in zip(maps, rows, scales, strict=True)
        ]
        return torch.cat(parts).index_select(0, torch.cat(rows).argsort()).to(maps[0].dtype)

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        """``(K, C, *output_size)``, in the order of the boxes.

        Args:
            x: maps ``(N, C, H, W)`` by name.
            boxes: ``(L, 4)`` for each image, in the image's pixels.
            image_shapes: each image's (height, width).
        """
        if not torch.jit.is_scripting():
            tracer = tracer_of(x, boxes, image_shapes)
            if tracer is not None:
                path = tracer.path_of_module(self)  # The traced module itself has none.
                node = ("call_module", path) if path else ("call_function", self.forward)
                return tracer.create_proxy(*node, (x, boxes, image_shapes), {})
        maps: list[Tensor] = []
        for name, map in x.items():
            if name in self.featmap_names:
                maps.append(map)
        if len(maps) == 0 or any([m.dim() != 4 or m.shape[1] != maps[0].shape[1] for m in maps]):
            raise ValueError(
                f"MultiScaleRoIAlign: x must hold some of {self.featmap_names}, each (N, C, H, W) "
                f"with the same C; got shapes {[list(m.shape) for m in maps]}"
            )
        scales, mapper = self._scales(maps, image_shapes), self.map_levels
        finest, coarsest = _octave(scales[0]), _octave(scales[-1])
        if mapper is None or mapper.k_min != finest or mapper.k_max != coarsest:
            mapper = LevelMapper(finest, coarsest, self.canonical_scale, self.canonical_level)
            self.map_levels = mapper
        rois = as_rois("MultiScaleRoIAlign", outline(maps[0]), listed(boxes))
        # In the usual pyramid each map is half the one before.
        halves = all([scale == 0.5 ** (finest + i) for i, scale in enumerate(scales)])
        level = mapper([rois[:, 1:]])
        level = level if halves else _map_numbers(level, scales)
        if not torch.jit.is_scripting():  # noqa: SIM102
            if any(isinstance(m, Ragged) for m in maps):
                return self._pool_ragged(maps, rois, scales, level)
        given = rois if self.box_grad else rois.detach()
        if halves:
            start, length = aligned_boxes(given / 2 ** level[:, None], scales[0], False)
        else:
            scale = torch.full_like(rois[:, :1].detach(), scales[0])
            for i in range(1, len(scales)):
                scale = torch.where(level[:, None] == i, scales[i], scale)
            start, length = aligned_boxes(given * scale, 1.0, False)
        maps, bins = [m.to(maps[0].dtype) for m in maps], list(self.output_size)
        return mean_of_samples(
            maps,
            start,
            length,
            bins,
            self.sampling_ratio,
            self.interpolation,
            rois[:, 0].detach(),
            level,
        )

    def extra_repr(self) -> str:
        names = "featmap_names", "output_size", "sampling_ratio"
        return describe(self, *names, interpolation="linear", box_grad=False)
