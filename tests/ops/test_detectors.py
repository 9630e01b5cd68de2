"""Whole models: torchvision's Mask R-CNN on our operators, and training on two ranks."""

import copy
import datetime
import inspect
import multiprocessing
import sys
from collections import OrderedDict

import pytest
import torch
import torch.distributed as dist
from torch import nn

from interpol import ops
from tests.dispatch.transforms import assert_same


@pytest.fixture
def torchvision():
    """Not imported above, since each rank imports this module."""
    return pytest.importorskip("torchvision")


def test_signatures_start_as_torchvisions_do(torchvision):
    shared = sorted(set(ops.__all__) & set(torchvision.ops.__all__))
    assert len(shared) == 26
    for name in shared:
        ours, theirs = (
            inspect.signature(getattr(m, name)).parameters for m in (ops, torchvision.ops)
        )
        assert list(ours)[: len(theirs)] == list(theirs), name
        for key, parameter in theirs.items():
            if parameter.default is not parameter.empty:
                assert ours[key].default == parameter.default, (name, key)


class Backbone(nn.Module):
    """Three levels, each from a deformable convolution."""

    out_channels = 8

    def __init__(self, ops):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), ops.FrozenBatchNorm2d(8), nn.ReLU())
        self.moves = nn.ModuleList(nn.Conv2d(8, 27, 3, 2, 1) for _ in range(3))
        self.layers = nn.ModuleList(ops.DeformConv2d(8, 8, 3, 2, 1) for _ in range(3))

    def forward(self, x):
        x, maps = self.stem(x), OrderedDict()
        for level, (move, layer) in enumerate(zip(self.moves, self.layers, strict=True)):
            offset, mask = move(x).split(18, 1)
            maps[str(level)] = x = 4 * layer(x, offset, mask.sigmoid())
        return maps


def pooler(ops, size):
    return ops.MultiScaleRoIAlign(["0", "1", "2"], size, 2, canonical_scale=20, canonical_level=3)


def mask_rcnn(torchvision):
    from torchvision.models.detection import faster_rcnn, mask_rcnn, rpn

    return mask_rcnn.MaskRCNN(
        Backbone(torchvision.ops),
        min_size=64,
        max_size=96,
        rpn_anchor_generator=rpn.AnchorGenerator(((12,), (24,), (48,)), ((0.5, 1, 2),) * 3),
        rpn_post_nms_top_n_train=60,
        rpn_post_nms_top_n_test=60,
        box_roi_pool=pooler(torchvision.ops, 3),
        box_head=faster_rcnn.TwoMLPHead(8 * 9, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, 3),
        box_detections_per_img=20,
        mask_roi_pool=pooler(torchvision.ops, 4),
        mask_head=mask_rcnn.MaskRCNNHeads(8, [8], 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(8, 8, 3),
    ).double()


def outcome(model, images, targets):
    torch.manual_seed(1)  # Training draws its proposals at random.
    losses = model.train()(images, targets)
    sum(losses.values()).backward()
    with torch.no_grad():
        detections = model.eval()(images)
    return detections, losses, {name: p.grad for name, p in model.named_parameters()}


def test_mask_rcnn(torchvision, monkeypatch):
    from torchvision.models import detection

    images = [torch.rand(3, *size, dtype=torch.float64) for size in ((64, 80), (72, 64))]
    masks = torch.zeros(2, 80, 80, dtype=torch.uint8)
    masks[0, 5:30, 8:40], masks[1, 20:60, 35:58] = 1, 1
    labelled = {"boxes": ops.masks_to_boxes(masks).double(), "labels": torch.tensor([1, 2])}
    targets = [labelled | {"masks": masks[:, : x.shape[1], : x.shape[2]]} for x in images]
    theirs = mask_rcnn(torchvision)
    ours = copy.deepcopy(theirs)
    expected = outcome(theirs, images, targets)
    assert all(len(found["boxes"]) == 20 for found in expected[0])
    assert all(grad.any() for grad in expected[2].values())

    ours.backbone = Backbone(ops).double()
    ours.roi_heads.box_roi_pool, ours.roi_heads.mask_roi_pool = pooler(ops, 3), pooler(ops, 4)
    ours.load_state_dict(theirs.state_dict())
    monkeypatch.setattr(detection.rpn, "box_ops", ops.boxes)
    monkeypatch.setattr(detection.roi_heads, "box_ops", ops.boxes)
    monkeypatch.setattr(detection.roi_heads, "roi_align", ops.roi_align)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        actual = outcome(ours, images, targets)
    assert not [event.name for event in profile.events() if event.name.startswith("torchvision")]
    assert_same(actual, expected, 1e-8)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.pool = Backbone(ops), pooler(ops, 2)
        self.shifts, self.head = nn.Linear(32, 8), nn.Linear(8, 4)

    def forward(self, images, boxes):
        maps = self.backbone(images)
        pooled = self.pool(maps, list(boxes), [(32, 32)] * len(images))
        rois = ops._utils.convert_boxes_to_roi_format(list(boxes))
        trans = self.shifts(pooled.flatten(1)).view(-1, 2, 2, 2)
        parts = ops.deform_ps_roi_pool(maps["0"], rois, trans, 1 / 4, 2, 2, 2, 0, 2, 0.1)
        moved = rois[:, 1:] + self.head(parts.flatten(1))
        return ops.generalized_box_iou_loss(moved, rois[:, 1:] + 1, "mean")


def train(rank=None):
    """The losses and the final weights, from one rank's share of a batch or from all of it."""
    torch.manual_seed(0)
    detector, images = Detector().double(), torch.rand(2, 3, 32, 32, dtype=torch.float64)
    # The second rank has no box for the coarser maps, whose layers must still get gradients.
    boxes = images.new_tensor([[[1, 2, 26, 29], [9, 4, 18, 12]], [[3, 3, 9, 12], [15, 9, 22, 20]]])
    model, share = detector, slice(None)
    if rank is not None:
        model, share = nn.parallel.DistributedDataParallel(detector), slice(rank, rank + 1)
    losses = []
    for _ in range(4):
        loss = model(images[share], boxes[share])
        model.zero_grad()
        loss.backward()
        losses.append(loss.item())
        with torch.no_grad():
            for p in model.parameters():
                p -= 0.3 * p.grad
    return losses, detector.state_dict()


def run_rank(rank, folder):
    torch.set_num_threads(1)
    limit = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", (folder / "store").as_uri(), limit, 2, rank)
    torch.save(train(rank), folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.skipif(not dist.is_gloo_available(), reason="needs gloo")
def test_two_ranks_train_as_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    context = multiprocessing.get_context("spawn")
    ranks = [context.Process(target=run_rank, args=(rank, tmp_path)) for rank in range(2)]
    for process in ranks:
        process.start()
    try:
        losses, weights = train()
        for process in ranks:
            process.join(240)
        assert [process.exitcode for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    assert losses[-1] < losses[0]
    for rank in range(2):
        assert_same(torch.load(tmp_path / f"{rank}.pt")[1], weights)
