"""The names of the options' values, by code. TorchScript can read these as ``names.NAME``."""

ORDERS = (
    "nearest zeroth",
    "linear first",
    "quadratic second",
    "cubic third",
    "fourth",
    "fifth",
    "sixth",
    "seventh",
)
BOUNDS = (
    "zero zeros constant",
    "replicate nearest border repeat",
    "dct1 mirror",
    "dct2 reflect reflection neumann",
    "dst1 antimirror",
    "dst2 antireflect dirichlet",
    "dft wrap circular",
)
EXTRAPOLATIONS = ("no", "yes", "hist")
