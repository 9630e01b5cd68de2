"""RoI max pooling, in 2-d and 3-d."""

from torch import Tensor, nn
from torch.jit.annotations import BroadcastingList2

from interpol._engine.product import product_max
from interpol._engine.ragged import ragged
from interpol.ops import _bins
from interpol.ops._utils import Boxes, as_bins, as_rois, describe

__all__ = ["RoIPool", "roi_pool"]


@ragged(input="batch", boxes="boxes")
def roi_pool(
    input: Tensor, boxes: Boxes, output_size: BroadcastingList2[int], spatial_scale: float = 1.0
) -> Tensor:
    """Rounds each box to whole pixels, divides it into bins, and takes each bin's maximum.

    Both corners are inside the box. A bin off the map gives 0. NaN pixels are skipped, and a bin
    of only NaN or -inf gives the lowest float32, or the lowest value of a half type. The gradient
    goes to the first maximum in row-major order; the boxes get none.

    Args:
        input, boxes, output_size, spatial_scale: as for `roi_align`.

    Returns:
        ``(K, C, *output_size)``, of the input's type.

    >>> import torch
    >>> ramp = torch.arange(16.0).reshape(1, 1, 4, 4)
    >>> roi_pool(ramp, torch.tensor([[0.0, 0.0, 0.0, 3.0, 1.0]]), (1, 2))
    tensor([[[[5., 7.]]]])
    """
    box = _bins.corners(as_rois("roi_pool", input, boxes).detach(), spatial_scale)
    sizes = list(input.shape[2:])
    bins = as_bins("roi_pool", output_size, len(sizes))
    return product_max(input, box.image, _bins.covered(box, sizes, bins, True), bins)


class RoIPool(nn.Module):
    """`roi_pool` as a module, called as ``(input, rois)``."""

    def __init__(self, output_size: BroadcastingList2[int], spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return roi_pool(input, rois, self.output_size, float(self.spatial_scale))

    def extra_repr(self) -> str:
        return describe(self, "output_size", "spatial_scale")
