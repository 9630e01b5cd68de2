"""What programs written for torch, torchvision or SciPy rely on, beyond their values."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.ndimage
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from interpol import functional, ndimage, ops

ROIS = torch.tensor([[0.0, 1, 1, 5, 6]])


@pytest.mark.parametrize("mode", ["bilinear", 1])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.uint16, torch.int64])
def test_integers_are_intensities(engine, mode, dtype):
    image = torch.tensor([[[[0, 200]]]], dtype=dtype)
    grid = torch.tensor([[[[-0.2, 0]]]])
    out = engine.wrap(functional.grid_sample)(image, grid, mode, align_corners=True)
    assert (out.dtype, out.item()) == (dtype, 80)


def test_nearest_copies_labels_whole(engine):
    image, grid = torch.tensor([[[[0, 2**62 + 1]]]]), torch.tensor([[[[0.2, 0]]]])
    out = engine.wrap(functional.grid_sample)(image, grid, "nearest", align_corners=True)
    assert out.item() == 2**62 + 1


@pytest.mark.parametrize("dtype", ["f8", "i4"])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_a_nan_coordinate_gives_cval(dtype, order):
    args = np.arange(5, dtype=dtype), [[np.nan, 2]]
    out = ndimage.map_coordinates(*args, order=order, cval=-1)
    assert out[0] == -1
    assert_close(out, scipy.ndimage.map_coordinates(*args, order=order, cval=-1))


def test_a_zoom_of_one_keeps_a_nan_in_place():
    image = np.arange(12.0).reshape(3, 4)
    image[1, 1] = np.nan
    np.testing.assert_array_equal(ndimage.zoom(image, 1), image)


def test_output_may_be_a_dtype():
    image = np.arange(12, dtype="u2").reshape(3, 4)
    out = ndimage.affine_transform(image, np.eye(2), output=image.dtype)
    np.testing.assert_array_equal(out, image, strict=True)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_pool_after_a_threaded_call():
    script = """if True:
        import multiprocessing, numpy as np, torch, interpol
        from interpol import ndimage
        torch.set_num_threads(2)
        def work(k):
            image = np.full((700, 700), k, "f4")
            turned = ndimage.rotate(image, 10, mode="nearest")
            return round(float(turned.mean() + ndimage.zoom(image.astype("u1"), 1.5).mean()))
        work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(work, [1, 2]).get(60) == [2, 4]
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)


@pytest.mark.parametrize(
    "call",
    [
        lambda h: ops.roi_align(h, ROIS, 2),
        lambda h: ops.ps_roi_align(h, ROIS, 2),
        lambda h: ops.roi_pool(h, ROIS, 2),
        lambda h: functional.interpolate(h, 5, mode="bilinear"),
        lambda h: functional.grid_sample(h, torch.zeros(1, 2, 2, 2, device=h.device)),
    ],
)
def test_the_input_and_the_result_may_change_in_place(engine, call):
    def gradient(x, in_place):
        h = 2 * x
        out = call(h)
        if in_place:
            h.relu_()
        return torch.autograd.grad((out.relu_() if in_place else out.relu()).sum(), x)[0]

    x = torch.randn(1, 4, 8, 8, requires_grad=True)
    assert_close(engine.wrap(gradient)(x, True), engine.wrap(gradient)(x, False))


def test_batched_nms_of_nothing():
    nothing = torch.tensor([])
    kept = ops.batched_nms(nothing, nothing, nothing, 0.5)
    assert (kept.shape, kept.dtype) == ((0,), torch.int64)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_interpolate_has_torchs_type_under_autocast(mode, dtype):
    image = torch.rand(1, 2, 4, 4).to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = (f(image, 6, mode=mode) for f in (functional.interpolate, F.interpolate))
    assert ours.dtype == theirs.dtype


def test_offsets_need_trans_std():
    image, offset = torch.rand(1, 4, 8, 8), torch.ones(1, 2, 2, 2)
    with pytest.raises(ValueError, match="trans_std"):
        ops.deform_ps_roi_pool(image, ROIS, offset, 1, 1, 2, 2)
    assert_close(
        ops.deform_ps_roi_pool(image, ROIS, offset, 1, 1, 2, 2, trans_std=0.0),
        ops.deform_ps_roi_pool(image, ROIS, None, 1, 1, 2, 2),
    )


def test_an_enormous_batch_raises_and_does_not_abort():
    image = torch.rand(1, 1, 8, 8, requires_grad=True)
    out = ops.roi_align(image.expand(2**56, -1, -1, -1), ROIS, 2)
    assert_close(out, ops.roi_align(image, ROIS, 2))
    with pytest.raises((RuntimeError, MemoryError)):
        out.sum().backward()


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantised_tensors_are_refused_by_name():
    image = torch.quantize_per_tensor(torch.rand(1, 1, 8, 8), 0.1, 0, torch.quint8)
    for call in (
        lambda: functional.interpolate(image, 4),
        lambda: functional.grid_sample(image, torch.zeros(1, 1, 1, 2)),
        lambda: ops.roi_align(image, ROIS, 2),
    ):
        with pytest.raises(TypeError, match="dequantize"):
            call()
