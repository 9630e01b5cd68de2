"""Launches, temporaries and instructions stay within their targets, and no call blocks."""

import numpy as np
import pytest

from benchmarks import cuda_counts
from benchmarks.cuda_counts import CALLS, Counts, blank
from interpol import fields, ndimage, ops
from tests.gpu.test_nvrtc import assert_in_registers


@pytest.mark.parametrize(("call", "launches", "temporaries"), CALLS.values(), ids=CALLS)
def test_launches_bytes_and_spills(call, launches, temporaries):
    counts = Counts(call)
    assert len(counts.launches) <= launches, counts.launches
    assert counts.temporaries <= temporaries
    assert_in_registers(counts.kernels, [90])


def test_instructions():
    pull, *resizes = cuda_counts.instructions().values()
    assert 40 < pull < 150
    assert all(10 < count < 60 for count in resizes)


def test_a_long_signal_keeps_many_threads_busy():
    counts = Counts(lambda: ndimage.spline_filter1d(blank(1 << 20), output=np.float32))
    assert counts.launches[0] == "filter_segments"
    assert counts.params[0].segment < 100


@pytest.mark.parametrize(
    "call",
    [
        lambda: fields.bending_energy(blank(8, 9, 2), [1, 2]),
        lambda: fields.from_bspline(blank(5, 6, 2), (20, 30)),
        lambda: fields.resize(blank(5, 6, 2), 2),
        lambda: ndimage.affine_transform(blank(8, 9), np.eye(2), [1, 2]),
        lambda: ndimage.shift(blank(8, 9), 0.5),
        lambda: ndimage.rotate(blank(8, 9), 10),
        lambda: ndimage.zoom(blank(8, 9), 2),
        lambda: ops.multi_scale_deformable_attention(
            blank(1, 6, 1, 8), [(2, 3)], None, blank(1, 2, 1, 1, 4, 2), blank(1, 2, 1, 1, 4)
        ),
    ],
)
def test_geometry_reaches_the_device_without_a_blocking_copy(call):
    """Counts raises at such a copy, and a meta tensor has no values to wait for."""
    assert Counts(call).launches
