"""The codes and names of the options. The headers in cuda/common have the same codes.

Scripted and exported models store the codes, so none may change. Write ``codes.NAME``: TorchScript
reads a module's constants, but not a global. Each entry of a tuple holds the names of one code.
"""

ORDERS = ("nearest zeroth", "linear first", "quadratic second", "cubic third")
ORDERS += ("fourth", "fifth", "sixth", "seventh", "keys", "catmull-rom", "lanczos")  # type: ignore[assignment]
# The kernels after the B-splines.
KEYS, CATMULL_ROM, LANCZOS = 8, 9, 10

BOUNDS = (
    "zero zeros constant",
    "replicate nearest border repeat",
    "dct1 mirror",
    "dct2 reflect reflection neumann",
    "dst1 antimirror",
    "dst2 antireflect dirichlet",
    "dft wrap circular",
    "cut",
)
ZERO, REPLICATE, DCT1, DCT2, DST1, DST2, DFT, CUT = range(8)
# For each bound that mirrors, how many half voxels before the first sample its mirror stands.
MIRROR_GAPS = (0, 0, 0, 1, 2, 1)

EXTRAPOLATIONS = ("no", "yes", "hist")
# The margin under which every point counts.
NO_WINDOW = -1.0

# Where the coordinates of Points come from.
GRID, DISPLACEMENT, MATRIX, PROJECTIVE = range(4)
# A projective point whose divisor is no more than HORIZON is given the coordinate FAR, which lies
# beyond the window.
HORIZON, FAR = 1e-30, 1e30

# Voxels in axis order, or [-1, 1] with reversed components, spanning the voxels' centres or edges,
# or [0, 1] in the same way from edge to edge.
UNITS = ("voxels", "centres", "edges", "fractions")
VOXELS, CENTRES, EDGES, FRACTIONS = range(4)

# What is done to the coordinate itself.
FOLDS = ("none", "clamp", "mirror", "reflect", "wrap", "mirror-up")
NO_FOLD, CLAMP, MIRROR, REFLECT, WRAP, MIRROR_TIE = range(6)
TIES = ("even", "up")

# What a Tables call computes. SOURCE is the adjoint, and PLACES says where the MAXIMA are.
VALUES, SOURCE, WEIGHTS, MAXIMA, PLACES = range(5)
# The place of an output that has no maximum. The source's elements count from the last.
NO_TAPS, NO_NUMBER, NO_IMAGE, FIRST_ELEMENT = range(4)

# How a box makes its taps. Code 0 stands for given tables.
FILTERS = ("point", "mean", "area", "pixels", "widened")
GIVEN, POINT, MEAN, AREA, PIXELS, WIDENED = range(6)
ANCHORS = ("edges e", "centres c", "first f", "last l")
AT_EDGES, AT_CENTRES, AT_FIRST, AT_LAST = range(4)
