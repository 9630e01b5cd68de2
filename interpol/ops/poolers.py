"""RoI align over a feature pyramid, at torchvision's import path."""

import math

import torch
from torch import Tensor, nn

from interpol._backends.options import real_dtype
from interpol._engine.arguments import PerAxis
from interpol._engine.capture import is_readable
from interpol._engine.ragged import listed, outline
from interpol.ops._arguments import BroadcastingList2
from interpol.ops._utils import as_bins, as_rois, describe
from interpol.ops.roi_align import roi_align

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
        boxes = torch.cat(boxlists).detach()
        boxes = boxes.to(real_dtype([boxes.dtype]))
        side = ((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])).sqrt()
        level = (self.lvl0 + (side / self.s0).log2() + self.eps).floor()
        # A box that is NaN or inverted has no size.
        level = torch.where(level > self.k_min, level, self.k_min).clamp(max=self.k_max)
        return level.long() - self.k_min


def _octave(scale: float) -> int:
    return int(round(-math.log(scale) / math.log(2.0)))  # noqa: RUF046  TorchScript's is a float


def _infer_scales(maps: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    if len(image_shapes) == 0:
        raise ValueError("MultiScaleRoIAlign: image_shapes must not be empty")
    height = max([int(shape[0]) for shape in image_shapes])
    if height < 1:
        raise ValueError(f"MultiScaleRoIAlign: images must not be empty, got {image_shapes}")
    scales = [0.5 ** _octave(max(int(map.shape[-2]), 1) / height) for map in maps]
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

    The maps' scales are inferred at the first call, and kept in ``scales`` and ``map_levels``.
    """

    scales: list[float] | None
    map_levels: LevelMapper | None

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

    def _pool(self, map: Tensor, rois: Tensor, scale: float) -> Tensor:
        bins, ratio = list(self.output_size), self.sampling_ratio
        return roi_align(map, rois, bins, scale, ratio, False, self.interpolation, self.box_grad)

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        """``(K, C, *output_size)``, in the order of the boxes.

        Args:
            x: maps ``(N, C, H, W)`` by name.
            boxes: ``(L, 4)`` for each image, in the image's pixels.
            image_shapes: each image's (height, width).
        """
        maps: list[Tensor] = []
        for name, map in x.items():
            if name in self.featmap_names:
                maps.append(map)
        if len(maps) == 0 or any([m.dim() != 4 or m.shape[1] != maps[0].shape[1] for m in maps]):
            raise ValueError(
                f"MultiScaleRoIAlign: x must hold some of {self.featmap_names}, each (N, C, H, W) "
                f"with the same C; got shapes {[list(m.shape) for m in maps]}"
            )
        scales, mapper = self.scales, self.map_levels
        if scales is None or mapper is None:
            scales = _infer_scales([outline(m) for m in maps], image_shapes)
            octaves = _octave(scales[0]), _octave(scales[-1])
            mapper = LevelMapper(octaves[0], octaves[1], self.canonical_scale, self.canonical_level)
            self.scales, self.map_levels = scales, mapper
        if len(scales) != len(maps):
            raise ValueError(
                f"MultiScaleRoIAlign: got {len(maps)} maps after {len(scales)} at the first call; "
                "set scales to None to infer them again"
            )
        rois = as_rois("MultiScaleRoIAlign", outline(maps[0]), listed(boxes))
        if len(maps) == 1:
            return self._pool(maps[0], rois, scales[0])
        numbers = _map_numbers(mapper([rois[:, 1:]]), scales)

        if is_readable(numbers):
            rows = [(numbers == i).nonzero()[:, 0] for i in range(len(maps))]
            parts = [self._pool(m, rois[rows[i]], scales[i]) for i, m in enumerate(maps)]
            return torch.cat(parts).index_select(0, torch.cat(rows).argsort()).to(maps[0].dtype)
        # Counting a map's boxes would stall a GPU, or break a graph. So each map takes them all,
        # with the other maps' boxes moved off it, where they read nothing and give 0.
        out: Tensor | None = None
        for i, map in enumerate(maps):
            own = torch.where(numbers[:, None] == i, rois[:, 1:], -4 / scales[i])
            part = self._pool(map, torch.cat([rois[:, :1], own], 1), scales[i])
            out = part if out is None else out + part
        assert out is not None
        return out.to(maps[0].dtype)

    def extra_repr(self) -> str:
        names = "featmap_names", "output_size", "sampling_ratio"
        return describe(self, *names, interpolation="linear", box_grad=False)
