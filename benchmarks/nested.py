"""A small detector on 16 images of 200 to 800 pixels a side, and group normalisation."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.harness import Row, check_same, race
from interpol import nested, ops


class Detector:
    """One network, and the ways to run it on images of different sizes."""

    def __init__(self, count: int, least: int, most: int) -> None:
        self.net = nn.Sequential(
            *(nn.Conv2d(3, 16, 3, 2, 1), nn.GroupNorm(4, 16), nn.ReLU(True), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 3, 1, 1), nn.GroupNorm(8, 32), nn.ReLU(True), nn.MaxPool2d(2)),
        )
        self.pool = ops.RoIAlign(7, 1 / 8, 2)
        sizes = torch.randint(least, most + 1, (count, 2))
        self.images = [torch.randn(3, *size) for size in sizes.tolist()]
        corners = [torch.rand(32, 2, 2).sort(1).values * size.flip(0) for size in sizes]
        self.boxes = [own.flatten(1) for own in corners]

    def ragged(self) -> Tensor:
        return self.pool(self.net(nested.NestedTensor(self.images)), self.boxes)

    def by_image(self) -> Tensor:
        return self._pool_each([self.net(image[None]) for image in self.images])

    def by_layer(self) -> Tensor:
        maps = [image[None] for image in self.images]
        for layer in self.net:
            maps = [layer(own) for own in maps]
        return self._pool_each(maps)

    def padded(self) -> Tensor:
        """Another result: the padding enters the statistics, and moves the edges."""
        batch = torch.zeros(
            len(self.images), 3, *(max(x.shape[d] for x in self.images) for d in (1, 2))
        )
        for slot, image in zip(batch, self.images, strict=True):
            slot[:, : image.shape[1], : image.shape[2]] = image
        return self.pool(self.net(batch), self.boxes)

    def _pool_each(self, maps: list[Tensor]) -> Tensor:
        return torch.cat([self.pool(x, [own]) for x, own in zip(maps, self.boxes, strict=True)])

    def step(self, way: Callable[[], Tensor], train: bool) -> tuple[Tensor, ...]:
        with torch.set_grad_enabled(train):
            out = way()
        if not train:
            return (out,)
        return out, *torch.autograd.grad(out.square().mean(), list(self.net.parameters()))


def ragged(count: int = 16, least: int = 200, most: int = 800) -> Iterator[Row]:
    """Each figure is the ragged batch's time over the other way's."""
    model, same = Detector(count, least, most), partial(check_same, tolerance=1e-3)
    for name, train in [("forward", False), ("with gradients", True)]:
        for peer, way, bar in [
            ("a loop over the images", model.by_image, 1.1),
            ("a loop in each layer", model.by_layer, 1.1),
            ("padding", model.padded, None),
        ]:
            ours, theirs = (partial(model.step, w, train) for w in (model.ragged, way))
            row = race(
                f"Ragged detector, {name}: our time over", ours, peer, theirs, bar, bar and same
            )
            row.value, row.limit = 1 / row.value, True
            yield row


def group_norm(shape: tuple[int, ...] = (8, 128, 64, 64)) -> Iterator[Row]:
    """Torch's is the same kernel, without the two passes that keep it accurate."""
    gamma, beta = torch.randn(2, shape[1]).unbind()

    def step(function: Callable[[Tensor], Tensor], x: Tensor, cotangent: Tensor) -> Tensor:
        y = function(x)
        return torch.autograd.grad(y, x, cotangent)[0] if x.requires_grad else y

    for order, axis in [("NCHW", 1), ("NHWC", -1)]:

        def ours(x: Tensor, order: str = order) -> Tensor:
            return ops.group_norm(x, gamma, beta, 32, order=order)[0]

        def theirs(x: Tensor, axis: int = axis) -> Tensor:
            return F.group_norm(x.movedim(axis, 1), 32, gamma, beta).movedim(1, axis)

        for train in (False, True):
            x = torch.randn(shape).movedim(1, axis).contiguous().requires_grad_(train)
            name = f"Group norm, {order}" + (", with its gradient" if train else "")
            data = x, torch.randn_like(x)
            yield race(
                name,
                partial(step, ours, *data),
                "F.group_norm",
                partial(step, theirs, *data),
                same=1e-3,
            )
