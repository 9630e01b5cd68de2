"""What only a GPU can show: streams, graph capture, autocast and several devices."""

import contextlib
import math

import pytest
import torch

import interpol
from interpol._core import codes
from interpol._core.options import Options
from interpol.primitives import _points_operators as points

pytestmark = [pytest.mark.gpu, pytest.mark.real_gpu]


@pytest.fixture(autouse=True)
def _on_cuda():
    with interpol.backend.use("cuda"):
        yield


@pytest.fixture(params=["atomic", "deterministic"])
def mode(request):
    if request.param == "deterministic":
        request.getfixturevalue("deterministic")


def operands(device="cuda"):
    return torch.randn(2, 3, 20, 24).to(device), (22 * torch.rand(2, 9, 11, 2) - 1).to(device)


def step(image, grid):
    """Every kernel: the prefilter, gather, scatter, contract and vote."""
    image, grid = image.detach().requires_grad_(), grid.detach().requires_grad_()
    out = interpol.grid_pull(image, grid, 3, "dct2", True, prefilter=True)
    labels = interpol.grid_pull((image > 0).to(torch.uint8), grid.detach(), 1, "dct2", True)
    return out.detach(), *torch.autograd.grad(out.square().sum(), (image, grid)), labels


def assert_as_on_cpu(results, image, grid):
    with interpol.backend.use("torchscript"):
        expected = step(image.cpu(), grid.cpu())
    torch.testing.assert_close([t.cpu() for t in results], list(expected), rtol=1e-4, atol=1e-4)


@contextlib.contextmanager
def no_synchronising():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_it_is_the_default():
    with interpol.backend.use("auto"):
        assert interpol.backend.info().active["cuda"] == "cuda"


def test_kernels_wait_for_their_own_stream(mode):
    image, grid = operands()
    step(image, grid)
    late, stream = torch.zeros_like(image), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        results = step(late.copy_(image), grid)
    stream.synchronize()
    assert_as_on_cpu(results, image, grid)


def test_a_graph_replays_on_new_inputs(mode):
    image, grid = operands()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(image, grid)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        results = step(image, grid)
    for _ in range(2):
        for old, new in zip((image, grid), operands(), strict=True):
            old.copy_(new)
        graph.replay()
        assert_as_on_cpu(results, image, grid)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_nothing_synchronises(mode):
    image, grid = operands()
    step(image, grid)  # The checks at first use wait.
    with no_synchronising():
        results = step(image, grid)
    assert_as_on_cpu(results, image, grid)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_a_bad_image_index_gives_nan_without_synchronising():
    image, grid = operands()
    index, o = torch.tensor([[1], [2]]).cuda(), Options(image.dtype, [1, 1], [codes.DFT] * 2, [])
    points.gather(image, grid, None, None, o)
    with no_synchronising():
        out = points.gather(image, grid, None, index, o)
    assert out[0].isfinite().all()
    assert out[1].isnan().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_keeps_the_coordinates_precise(dtype):
    image = (torch.arange(4000, device="cuda") % 2).to(dtype)
    grid = torch.tensor([[3000.25]], device="cuda", requires_grad=True)
    with torch.autocast("cuda", dtype):
        out = interpol.grid_pull(image, grid)
    assert out.item() == 0.25
    assert torch.autograd.grad(out.sum(), grid)[0].item() == 1


def test_the_deterministic_push_repeats_its_bits(deterministic):
    values, grid = torch.randn(1, 2, 500, 500).cuda(), 7 * torch.rand(1, 500, 500, 2).cuda()
    first, *others = (interpol.grid_push(values, grid, [8, 8], 3, "dft", True) for _ in range(5))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_tensors_need_not_be_on_the_current_device():
    image, grid = operands("cuda:1")
    with torch.cuda.device(0):
        results = step(image, grid)
        assert torch.cuda.current_device() == 0
    assert_as_on_cpu(results, image, grid)


def test_offsets_beyond_32_bits():
    shape = (3, 1 << 15, 1 << 15)
    if torch.cuda.mem_get_info()[0] < 3 * math.prod(shape):
        pytest.skip("needs 10 GB of free GPU memory")
    image = torch.empty(shape, dtype=torch.float16, device="cuda")
    image[2, -2:, -2:] = torch.tensor([[1, 2], [3, 4]])
    grid = torch.full((1, 1, 2), (1 << 15) - 1.5, device="cuda")
    assert interpol.grid_pull(image, grid)[2].item() == 2.5
