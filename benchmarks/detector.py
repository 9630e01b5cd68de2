"""A whole Mask R-CNN with a deformable pyramid, on our operators and on torchvision's."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from benchmarks.harness import Row, race
from interpol import ops

LEVELS, CHANNELS, SIZE = ["0", "1", "2", "3"], 64, (384, 512)


class Deformable(nn.Module):
    def __init__(self, library: Any) -> None:
        super().__init__()
        self.moves = nn.Conv2d(CHANNELS, 27, 3, padding=1)
        self.layer = library.DeformConv2d(CHANNELS, CHANNELS, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        offset, mask = self.moves(x).split(18, 1)
        return self.layer(x, offset, mask.sigmoid())


def models() -> tuple[nn.Module, nn.Module]:
    """Ours and theirs, with the same random weights, on a ResNet-18."""
    import torchvision
    from torchvision.models import detection

    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    backbone.out_channels, extra = CHANNELS, backbone.fpn.extra_blocks
    backbone.fpn = torchvision.ops.FeaturePyramidNetwork([64, 128, 256, 512], CHANNELS, extra)
    backbone.fpn.layer_blocks = nn.ModuleList(Deformable(torchvision.ops) for _ in LEVELS)
    head = detection.mask_rcnn.MaskRCNNHeads(CHANNELS, [CHANNELS] * 2, 1)
    predictor = detection.mask_rcnn.MaskRCNNPredictor(CHANNELS, CHANNELS, 5)
    theirs = detection.MaskRCNN(
        backbone,
        None,
        *SIZE,
        mask_head=head,
        mask_predictor=predictor,
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(1024, 5),
    )
    ours = copy.deepcopy(theirs)
    ours.backbone.fpn.layer_blocks = nn.ModuleList(Deformable(ops) for _ in LEVELS)
    ours.roi_heads.box_roi_pool = ops.MultiScaleRoIAlign(LEVELS, 7, 2)
    ours.roi_heads.mask_roi_pool = ops.MultiScaleRoIAlign(LEVELS, 14, 2)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@contextlib.contextmanager
def our_functions() -> Iterator[None]:
    from torchvision.models import detection

    with (
        mock.patch.object(detection.rpn, "box_ops", ops.boxes),
        mock.patch.multiple(detection.roi_heads, box_ops=ops.boxes, roi_align=ops.roi_align),
    ):
        yield


def steps(model: nn.Module) -> dict[str, Callable[[], Any]]:
    generator = torch.Generator().manual_seed(0)
    images = list(torch.rand(2, 3, *SIZE, generator=generator))
    masks = torch.zeros(8, *SIZE, dtype=torch.uint8)
    for i, mask in enumerate(masks):
        mask[20 * i : 40 + 45 * i, 30 * i : 50 + 60 * i] = 1
    target = {"boxes": ops.masks_to_boxes(masks), "labels": 1 + torch.arange(8) % 4, "masks": masks}

    def train() -> Tensor:
        model.zero_grad()
        loss = sum(model.train()(images, [target] * 2).values())
        loss.backward()
        return loss

    return {"a training step": train, "inference": torch.no_grad()(lambda: model.eval()(images))}


def detector() -> Iterator[Row]:
    """tests/ops/test_detectors.py compares the results, in float64 so that no tie breaks."""
    ours, theirs = map(steps, models())
    for name, step in ours.items():
        yield race(f"Mask R-CNN, {name}", our_functions()(step), "torchvision", theirs[name])
