"""The native back end under torch's threads, Python's threads and forked workers."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import interpol
from tests.oracle import BOUNDS, random_grid


@pytest.fixture(params=["native-baseline", "native-avx2"])
def native(request):
    if request.param not in interpol.backend.info().available:
        pytest.skip(interpol.backend.info().unavailable[request.param])
    with interpol.backend.use(request.param):
        yield


def wavy_grid(batch, shape):
    return interpol.identity_grid(shape) + 3 * torch.sin(
        torch.randn(batch, *shape, len(shape)).cumsum(-2) / 5
    )


@pytest.mark.parametrize("order", [0, 1, 2, 3, 5])
@pytest.mark.parametrize("shape", [(20000,), (101, 150), (23, 20, 31), (7, 8, 9, 10)])
def test_the_same_bits_for_any_number_of_threads(native, threads, shape, order):
    order = min(order, 2) if len(shape) == 4 else order
    for i, bound in enumerate(BOUNDS[order % 2 :: 2]):
        batch = 1 + i % 3
        values = torch.randn(batch, 2, *shape, requires_grad=True)
        grid = (
            wavy_grid(batch, shape)
            if i != 1
            else random_grid([batch, *shape], shape, 3, torch.float32)
        )
        grid.view(-1)[::997] = torch.nan
        grid.requires_grad_()
        results = []
        for count in 1, 2, 3, 10:
            threads(count)
            pushed = interpol.grid_push(values, grid, None, order, bound, True)
            slopes = interpol.grid_grad(values[:1], grid, order, bound, True).nan_to_num()
            results.append(
                [pushed, slopes, *torch.autograd.grad(slopes.square().sum(), (values, grid))]
            )
        for result in results[1:]:
            assert_close(result, results[0], rtol=0, atol=0, equal_nan=True)


def test_many_channels_have_the_same_bits_too(native, threads):
    values, grid = torch.randn(3, 37, 40, 50), wavy_grid(3, (40, 50))
    results = []
    for count in 1, 2, 10:
        threads(count)
        results.append(interpol.grid_push(values, grid, None, 1, "dft", True))
    assert torch.equal(results[0], results[1])
    assert torch.equal(results[0], results[2])


def warp_and_back(seed):
    generator = torch.Generator().manual_seed(seed)
    image = torch.randn(2, 90, 110, generator=generator)
    grid = 100 * torch.rand(90, 110, 2, generator=generator)
    return interpol.grid_push(interpol.grid_pull(image, grid, 3, prefilter=True), grid, None, 3)


def test_python_threads(threads):
    threads(2)
    expected = [warp_and_back(seed) for seed in range(24)]
    with ThreadPoolExecutor(6) as pool:
        assert_close(list(pool.map(warp_and_back, range(24))), expected, rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*(multi-threaded|worker processes)")
def test_forked_dataloader_workers(threads):
    threads(2)
    expected = [warp_and_back(seed) for seed in range(4)]  # The parent's pool is running now.
    loader = torch.utils.data.DataLoader(
        range(4),
        None,
        num_workers=2,
        collate_fn=warp_and_back,
        timeout=120,
        multiprocessing_context="fork",
    )
    assert_close(list(loader), expected, rtol=0, atol=0)
