import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from interpol import io


def shift(x):
    return io.Transform([[1, 0, x], [0, 1, 0]])


def test_integers_are_rounded_and_clamped():
    step = io.Image(torch.tensor([[0, 0, 0, 255, 255, 255]] * 2, dtype=torch.uint8))
    finer = step.geometry.resized((2, 18))
    exact = io.resample(io.Image(step.data.float()), finer, None, 3).data
    assert exact.max() > 260
    assert torch.equal(io.resample(step, finer, None, 3).data, exact.round().clamp(0, 255).byte())
    with pytest.raises(ValueError, match="fill must be a whole number from 0 to 255"):
        io.resample(step, finer, fill=-1)


def test_halves_round_away_from_zero():
    ramp = io.Image(torch.arange(-3, 4, dtype=torch.int16)[None])
    assert io.resample(ramp, io.Geometry((1, 6)), shift(0.5)).data.tolist() == [
        [-3, -2, -1, 1, 2, 3]
    ]


def test_antialiasing():
    stripes = io.Image((torch.arange(90.0) % 2).expand(6, 90))
    coarse = stripes.geometry.resized((6, 30))
    assert io.resample(stripes, coarse).data.std() > 0.4
    assert io.resample(stripes, coarse, antialias=True).data[:, 1:-1].std() < 0.01


@pytest.mark.parametrize("order", [1, 3])
def test_nan_stays_local(order):
    data = torch.ones(9, 9)
    data[4, 4] = torch.nan
    out = io.resample(io.Image(data), io.Geometry((9, 9)), shift(0.25), order).data
    assert out.isnan().nonzero().tolist() == [[4, 4]]
    assert_allclose(out.nan_to_num(1), 1, 1e-5)


@pytest.mark.parametrize("field", [False, True])
def test_a_long_axis_agrees_with_simpleitk(field):
    sitk = pytest.importorskip("SimpleITK")
    noise = np.random.default_rng(0).integers(0, 2**16, (2, 30000), np.uint16)
    expected = sitk.Resample(sitk.GetImageFromArray(noise), sitk.ScaleTransform(2, (0.9999, 1)))
    image = io.Image(noise)
    fields = [io.Image(torch.zeros(2, *image.shape), image.geometry)] * field
    out = io.resample(image, image.geometry, io.Transform([[0.9999, 0, 0], [0, 1, 0]], *fields))
    assert_allclose(out.data.int(), sitk.GetArrayFromImage(expected), rtol=0, atol=1e-4 * 2**16)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("options", [{"interpolation": 0}, {"labels": True}])
def test_wide_integers_are_copied_exactly(dtype, options):
    values = np.array([[2**53 + 1, np.iinfo(dtype).max, 3]], dtype)
    image = io.Image(values)
    out = io.resample(image, image.geometry, shift(-1), fill=2**53, **options)
    assert out.data.tolist() == [[2**53, *values[0, :2].tolist()]]
    with pytest.raises(ValueError, match="fill must be"):
        io.resample(image, image.geometry, fill=2**53 + 1, **options)


def test_one_transform_for_each_time_point():
    ramps = torch.arange(5.0).expand(3, 2, 1, 5)
    series = io.Image(ramps, axes=("time", "channel"), time_step=2)
    out = io.resample(series, io.Geometry((1, 1)), [shift(0), shift(1), shift(2.5)])
    assert (out.axes, out.time_step) == (series.axes, 2)
    assert_array_equal(out.data[:, :, 0, 0], [[0, 0], [1, 1], [2.5, 2.5]])
    with pytest.raises(ValueError, match=r"2 transforms.* has 3 time points"):
        io.resample(series, series.geometry, [shift(0), shift(1)])


def test_a_picture_takes_the_place_of_the_image_that_a_transform_was_found_on():
    transform, mask = shift(0.1), torch.tensor([[0, 0, 1, 0]]).byte()
    transform.moving = io.Geometry((1, 4), 0.1)
    picture = io.Image(mask, io.Geometry((1, 4)).tagged(file_unit="pixel"))
    assert io.resample(picture, transform.moving, transform).data.tolist() == [[0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 3, 4, 5), {"geometry": io.Geometry((4, 5))}, "or that after a channel axis"),
        ((4, 5), {"geometry": io.Geometry((4, 5)), "axes": ["time"]}, r"after \('time',\)"),
        ((2, 4, 5), {"axes": ["color"]}, "axes must be"),
        ((2, 3, 4, 5), {"axes": ["channel", "time"]}, "in that order"),
        ((5, 4, 5), {"axes": ["colour"]}, "length 2, 3 or 4"),
        ((2, 4, 5), {"axes": ["time"], "time_step": 0}, "positive seconds"),
        ((4, 5), {"palette": [[0, 0, 256]]}, "from 0 to 255"),
    ],
)
def test_an_image_checks_its_axes(shape, options, message):
    with pytest.raises(ValueError, match=message):
        io.Image(torch.zeros(shape), **options)
