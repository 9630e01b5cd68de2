"""Tensors of more than 2^31 elements. Set INTERPOL_TEST_LARGE=1; it takes 13 GB of memory."""

import os

import pytest
import torch
from torch.testing import assert_close

import interpol

pytestmark = pytest.mark.skipif(not os.environ.get("INTERPOL_TEST_LARGE"), reason="opt-in")

SHAPE = (1300, 1290, 1290)
CORNER = (slice(-12, None),) * 3
ORIGIN = torch.tensor(SHAPE) - 12


@pytest.mark.parametrize("order", [0, 1, 3])
def test_the_far_corner_of_a_large_image(order):
    near = (torch.rand(6, 6, 16, 3) * 8 * 64).round() / 64 + 4
    values = torch.randn(6, 6, 16)
    options = order, "zero", True
    image = interpol.grid_push(values, near + ORIGIN, SHAPE, *options)
    assert image.numel() > 2**31
    small = interpol.grid_push(values, near, (12, 12, 12), *options)
    assert_close(image[CORNER], small)
    assert not image[:-12].any()
    for function in interpol.grid_pull, interpol.grid_grad:
        assert_close(function(image, near + ORIGIN, *options), function(small, near, *options))
    labels = (image > 0).view(torch.uint8)
    expected = interpol.grid_pull(labels[CORNER], near, *options)
    assert torch.equal(interpol.grid_pull(labels, near + ORIGIN, *options), expected)


def test_a_large_result():
    rows = torch.arange(2.0**16).remainder(7)[:, None, None] * torch.tensor([1.0, 0])
    out = interpol.grid_pull(torch.arange(7.0)[:, None].half(), rows.expand(-1, 2**15 + 1, 2), 0)
    assert out.numel() > 2**31
    assert torch.equal(out[:, -1], rows[:, 0, 0].half())


def test_prefiltering_a_large_image():
    lines = torch.randn(1290)
    out = interpol.spline_coeff(lines[:, None].expand(SHAPE), 3, dim=1)
    assert_close(out[-1, :, -1], interpol.spline_coeff(lines, 3))
