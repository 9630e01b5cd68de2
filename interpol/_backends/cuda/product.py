"""Chooses the kernels of the product form of Tables. See cuda/device/product.cu."""

import ctypes
import math

import torch
from torch import Tensor

from interpol._backends.cuda.launcher import WARP, Launcher, index_type
from interpol._backends.cuda.sources import C_TYPES, Kernel
from interpol._backends.cuda.sums import add_in_fixed_point, fixed_point
from interpol._backends.plan import fields
from interpol._backends.product import Buffers, Mode, Product

# Channels that share the cost of reading a bin's taps.
_WIDTH = 4
# No launch that ends adds more terms than this.
_MOST_TERMS = 1 << 50


class ProductParams(ctypes.Structure):
    _fields_ = (
        fields(Product, "product")
        + fields(ctypes.c_void_p, " ".join((*Buffers._fields, "sums")))
        + fields(ctypes.c_int, "bits measuring")
    )


def run(launcher: Launcher, mode: Mode, p: Product, b: Buffers) -> None:
    params = ProductParams(p)

    def launch(entry: str, threads: int, *arguments: str | int, sums: Tensor | None = None) -> None:
        kernel = Kernel("product.cu", entry, (C_TYPES[p.real], *arguments), ProductParams)
        launcher.launch(kernel, threads, params, sums=sums, **b._asdict())

    rows = p.boxes * p.ndim * p.rows
    launch("product_taps", rows)
    last = sum((n - 1) * step for n, step in zip(b.source.shape, b.source.stride(), strict=True))
    index = index_type(max(last, b.values.numel()))
    source, value = C_TYPES[p.source_type], C_TYPES[p.values_type]
    width = _WIDTH if p.channels >= _WIDTH else 1
    threads = p.boxes * p.all_bins * -(-p.channels // width)
    if mode == Mode.GATHER:
        launch("product_gather", threads, p.ndim, index, width, source, value)
    elif mode == Mode.MAXIMUM:
        launch("product_maximum", b.values.numel(), p.ndim, index, source)
    elif mode == Mode.GRADIENT:
        launch("product_gradient", rows * WARP, p.ndim)
    elif not torch.are_deterministic_algorithms_enabled():
        b.source.zero_()
        launch("product_adjoint", threads, p.ndim, index, width, value, 0)
    else:
        terms = p.boxes * math.prod(n * p.taps for n in p.bins[: p.ndim])
        fixed = fixed_point(min(terms, _MOST_TERMS), b.source.dtype)

        def add(sums: Tensor, measuring: bool) -> None:
            params.bits, params.measuring = fixed.bits, measuring
            launch("product_adjoint", threads, p.ndim, index, width, value, fixed.limbs, sums=sums)

        add_in_fixed_point(launcher, fixed, b.source.zero_(), add)
