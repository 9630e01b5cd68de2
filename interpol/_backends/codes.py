"""The integer codes of the options, as in cuda/common/plan.h.

Scripted and exported models store them, so none may change. Write ``codes.NAME``: TorchScript
reads a module's constants, but not a global.
"""

# Orders 0 to 7 are B-splines.
KEYS = 8

ZERO, REPLICATE, DCT1, DCT2, DST1, DST2, DFT = range(7)

# Where coordinates come from.
GRID, DISPLACEMENT, MATRIX = range(3)

# Voxels in axis order, or [-1, 1] with reversed components, spanning the voxels' centres or edges.
VOXELS, CENTRES, EDGES = range(3)

# What is done to the coordinate itself.
NO_FOLD, CLAMP, MIRROR, REFLECT, WRAP, MIRROR_TIE = range(6)

# The margin under which every point counts.
NO_WINDOW = -1.0

# What an arg-max gives for a bin without a maximum, as in cuda/common/product.h. The source's
# elements count from the last.
EMPTY_BIN, NO_NUMBER, NO_IMAGE, FIRST_ELEMENT = range(4)

# The image index of a box that is not finite: its values are NaN, and it is no error.
NAN_BOX = -(1 << 62)
