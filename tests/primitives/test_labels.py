import pytest
import torch

from tests import oracle
from tests.oracle import BOUNDS, random_grid

INTEGERS = [
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.uint16,
    torch.int32,
    torch.uint32,
    torch.int64,
]


def by_indicators(labels, grid, *options):
    """The definition: pull each label's indicator, and take the first of the largest."""
    names = labels.unique()
    scores = torch.stack([oracle.pull(labels == name, grid, *options) for name in names])
    best = scores.amax(0)
    return torch.where(best > 1e-13, names[(scores > best - 1e-13).int().argmax(0)], 0)


@pytest.mark.parametrize("order", [0, 1, 2, 3, 5])
@pytest.mark.parametrize("shape", [(15,), (9, 12), (6, 7, 8)])
def test_vote(engine, shape, order):
    for i, bound in enumerate(BOUNDS):
        labels = torch.randint(-3, 4 if i % 2 else 40, (2, *shape))
        labels[1, : shape[0] // 2] = 7
        parts = [random_grid([16], shape, -2), random_grid([24], shape, 2)]
        grid = torch.cat([*parts, (2 * random_grid([16], shape, 1)).round() / 2]).float()
        grid = grid.view(-1, *[1] * (len(shape) - 1), len(shape))
        options = order, bound, (i + order) % 3
        assert torch.equal(
            engine.grid_pull(labels, grid, *options), by_indicators(labels, grid, *options)
        )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_ties_go_to_the_smallest_label_and_the_type_is_kept(engine, dtype):
    top = torch.iinfo(dtype).max
    grid = torch.tensor([[1.4], [1.5], [9.0], [torch.nan]])
    for order in 1, 3:
        out = engine.grid_pull(torch.tensor([top, top, 2, 2], dtype=dtype), grid, order)
        assert out.dtype == dtype
        assert out.tolist() == [top, 2, 0, 0]


def test_booleans(engine):
    out = engine.grid_pull(torch.tensor([True, False, True]), torch.tensor([[0.4], [0.5], [1.6]]))
    assert out.dtype == torch.bool
    assert out.tolist() == [True, False, True]


def test_labels_ignore_the_prefilter(engine):
    labels = torch.tensor([5, 5, 2, 2])
    for order in 1, 3:
        assert torch.equal(
            engine.grid_pull(labels, torch.arange(4.0)[:, None], order, prefilter=True), labels
        )


def test_fill_is_the_label_where_nothing_votes(engine):
    grid = torch.tensor([[-0.7], [-1.5], [torch.nan]])
    assert engine.grid_pull(torch.tensor([5, 2]), grid, 1, "zero", True, fill=-1).tolist() == [
        5,
        -1,
        0,
    ]
    for fill in -1, 256, 0.5, torch.nan:
        with pytest.raises(ValueError, match="fill must be a whole number from 0 to 255"):
            engine.grid_pull(torch.tensor([5, 2], dtype=torch.uint8), grid, fill=fill)


def test_push_and_grad_read_integers_as_numbers(engine):
    image, grid = torch.tensor([10, 30]), torch.tensor([[0.25], [0.5]])
    assert engine.grid_grad(image, grid).tolist() == [[20.0], [20.0]]
    assert engine.grid_push(image, grid).tolist() == [22.5, 17.5]
