"""Other people's code, unedited, with `accelerate` and without it."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import interpol
from benchmarks import detector
from benchmarks.harness import Row, check_same, race, seconds, smooth_warp, with_gradients
from benchmarks.regions import random_rois

Programs = Iterator[tuple[str, Callable[[], Any]]]


def _accelerated(name: str, call: Callable[[], Any], compare: bool, **options: Any) -> Row:
    def warm(call: Callable[[], Any]) -> float:
        """Replacing the kernels empties the processor's caches, which a short call would feel."""
        first = seconds(call)
        return seconds(call) if first < 0.02 else first

    def clock(call: Callable[[], Any]) -> float:
        with interpol.accelerate():
            return warm(call)

    with interpol.accelerate() as handle:
        result = call()
    if compare:
        check_same(result, call(), 5e-3, outliers=1e-3)
    row = race(
        name, call, "without accelerate", call, 0.95, clock=clock, peer_clock=warm, **options
    )
    taken = sum(count for (_, outcome), count in handle.calls.items() if outcome == "taken")
    row.detail |= {"taken": taken, "left": handle.calls.total() - taken}
    return row


def _torchvision() -> Programs:
    from torchvision.models import detection
    from torchvision.transforms import v2

    stock = detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=5, min_size=384, max_size=512
    )
    for name, model in ("ResNet-50", stock), ("deformable pyramid", detector.models()[1]):
        for step, call in detector.steps(model).items():
            yield f"Mask R-CNN, {name}, {step}", call
    photo = torch.randint(256, (1200, 1600, 3), dtype=torch.uint8).permute(2, 0, 1)
    batch, bilinear = torch.rand(16, 3, 256, 256), v2.InterpolationMode.BILINEAR
    for transform, image in (
        (v2.RandomResizedCrop(224), photo),
        (v2.Resize(800), photo),
        (v2.RandomRotation(30), photo),
        (v2.RandomPerspective(p=1), photo),
        (v2.Resize(384), batch),
        (v2.RandomAffine(30, interpolation=bilinear), batch),
    ):

        def call(transform: Any = transform, image: Any = image) -> Any:
            torch.manual_seed(1)
            return transform(image)

        yield f"transforms.v2.{type(transform).__name__}, {str(image.dtype)[6:]}", call


def _kornia() -> Programs:
    from kornia.geometry import transform

    batch, volume = torch.rand(8, 3, 512, 512), torch.rand(1, 1, 96, 96, 96)
    tilt = torch.tensor([[0.98, -0.2, 50], [0.2, 0.98, -40], [1e-4, 0, 1]]).expand(8, 3, 3)
    yield "kornia, warp_affine", partial(transform.warp_affine, batch, tilt[:, :2], (512, 512))
    yield "kornia, warp_perspective", partial(transform.warp_perspective, batch, tilt, (512, 512))
    matrix = torch.eye(3, 4)[None] + 0.05 * torch.randn(1, 3, 4)
    yield "kornia, warp_affine3d", partial(transform.warp_affine3d, volume, matrix, (96, 96, 96))


def _monai() -> Programs:
    from monai import data, networks, transforms

    shape = 128, 128, 128
    volume = data.MetaTensor(torch.rand(1, *shape), torch.diag(torch.tensor([1.0, 1, 2, 1])))
    field = (smooth_warp(shape) - interpol.identity_grid(shape)).movedim(-1, 1).contiguous()
    warp, operands = networks.blocks.Warp(), (volume.as_tensor()[None], field)
    yield "MONAI, Warp", partial(warp, *operands)
    yield "MONAI, Warp with gradients", with_gradients(warp, operands)
    yield "MONAI, Spacing", partial(transforms.Spacing(1.1), volume)
    affine = transforms.RandAffine(1, [0.3] * 3, spatial_size=shape, cache_grid=True)
    yield "MONAI, RandAffine", lambda: affine.set_random_state(1)(volume)


def _scikit_image() -> Programs:
    from skimage import transform

    draw = np.random.default_rng(0)
    photo, volume = draw.random((600, 800, 3)), draw.random((64, 64, 64), np.float32)
    yield "skimage resize, RGB, larger", partial(transform.resize, photo, (900, 1200))
    yield "skimage resize, RGB, smaller", partial(transform.resize, photo, (240, 320))
    yield "skimage resize, a volume, cubic", partial(transform.resize, volume, (96, 96, 96), 3)


def _deformable_detr() -> Programs:
    import transformers

    backbone = transformers.ResNetConfig(
        depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_indices=[2, 3, 4]
    )
    config = transformers.DeformableDetrConfig(backbone_config=backbone, dropout=0.0)
    model, images = transformers.DeformableDetrModel(config), torch.rand(1, 3, 384, 512)

    def train() -> None:
        model.zero_grad()
        model.train()(images).last_hidden_state.square().mean().backward()

    yield "Deformable DETR, a training step", train
    infer = torch.no_grad()(lambda: model.eval()(images).last_hidden_state)
    yield "Deformable DETR, inference", infer


def unedited() -> Iterator[Row]:
    """A detector's results are not compared: with random weights, rounding reorders its boxes."""
    with warnings.catch_warnings(action="ignore"):
        for programs in _torchvision, _kornia, _monai, _scikit_image, _deformable_detr:
            for name, call in programs():
                yield _accelerated(name, call, not ("R-CNN" in name or "training" in name))


def _kernels(values: int) -> Programs:
    """A call of each kernel, with about that many values in its result."""
    from scipy import ndimage
    from torchvision import ops

    def both(name: str, f: Callable[..., Any], *operands: Any) -> Programs:
        yield name, partial(f, *operands)
        yield f"{name} with gradients", with_gradients(f, operands)

    for ndim, mode in (2, "bilinear"), (3, "trilinear"):
        sides = [2 * math.ceil((values / 3) ** (1 / ndim) / 2)] * ndim
        grid = 2 * smooth_warp(sides).flip(-1) / sides[0] - 1
        image, half = torch.randn(1, 3, *sides), torch.randn(1, 3, *(n // 2 for n in sides))
        yield from both(
            f"{ndim}-d grid_sample", partial(F.grid_sample, align_corners=True), image, grid
        )
        for how in (mode, "nearest")[: ndim - 1]:
            yield from both(f"{ndim}-d {how}", partial(F.interpolate, size=sides, mode=how), half)
    side = round(math.sqrt(values / 3))
    photo = torch.randint(256, (1, side, side, 3), dtype=torch.uint8).movedim(-1, 1)
    for image in photo, photo.float().contiguous():
        shrink = partial(F.interpolate, image, side // 2, mode="bilinear", antialias=True)
        yield f"anti-aliased {image.dtype}", shrink
    maps = torch.randn(1, 196, 50, 76)
    for f in ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool:
        each = 196 * (1 if f.__name__.startswith("ps_") else 49)
        rois = random_rois(values // each + 1, maps.shape) / 2
        yield from both(f.__name__, lambda x, f=f, rois=rois: f(x, rois, 7, 1 / 8), maps)
    if values > 1 << 20:
        return
    side = round(math.sqrt(values / 16))
    operands = (
        torch.randn(1, 16, side, side),
        torch.randn(1, 18, side, side),
        torch.randn(16, 16, 3, 3),
    )
    yield from both("deform_conv2d", partial(ops.deform_conv2d, padding=1), *operands)
    boxes = random_rois(round(4 * math.sqrt(values)), maps.shape)[:, 1:].contiguous()
    yield "nms", partial(ops.nms, boxes, torch.rand(len(boxes)), 0.5)
    plane = np.random.default_rng(0).random([round(math.sqrt(values))] * 2)
    for order in 0, 1, 3:
        yield (
            f"rotate, order {order}",
            partial(ndimage.rotate, plane, 9, reshape=False, order=order),
        )
        yield f"shift, order {order}", partial(ndimage.shift, plane, 2.3, order=order)


def accelerated_kernels() -> Iterator[Row]:
    """Around the sizes from which calls are taken. A call that is left pays for the detour."""
    for power in range(13, 22):
        for name, call in _kernels(1 << power):
            row = _accelerated(f"2^{power} values: {name}", call, True, patience=0.3)
            row.bar = row.bar if row.detail["taken"] else None
            yield row
