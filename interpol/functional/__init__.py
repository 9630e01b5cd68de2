"""torch.nn.functional's resamplers, with its signatures and results, in any dimension."""

from interpol.functional._grids import affine_grid, grid_sample
from interpol.functional._interpolate import interpolate

__all__ = ["affine_grid", "grid_sample", "interpolate"]
