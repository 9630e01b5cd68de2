"""torch.fx.symbolic_trace records each drop-in as one node."""

import pickle

import pytest
import torch
from torch import nn
from torch.fx import symbolic_trace

from interpol import functional, ndimage, ops

MAPS, ROIS = torch.randn(2, 8, 6, 7), torch.tensor([[0, 1.0, 1, 4, 5], [1, 0.5, 2, 6, 4]])
BOXES, TURNED = ROIS[:, 1:], torch.tensor([[0, 3.0, 3, 2, 4, 30]])
OFFSETS = torch.randn(2, 18, 4, 5)
PYRAMID = {"a": MAPS, "b": MAPS[..., ::2, ::2]}, [BOXES, BOXES], [(12, 14)] * 2
ATTENTION = torch.randn(1, 6, 1, 2), torch.tensor([[2, 3]]), torch.tensor([0])

# The arguments of each function, of which the tensors are traced.
FUNCTIONS = {
    "affine_grid": (torch.randn(2, 2, 3), [2, 1, 3, 3]),
    "grid_sample": (MAPS, torch.rand(2, 3, 3, 2)),
    "interpolate": (MAPS, [3, 4]),
    "map_coordinates": (MAPS[0, 0], 4 * torch.rand(2, 5)),
    "affine_transform": (MAPS[0, 0], torch.eye(2)),
    **dict.fromkeys(
        ["rotate", "shift", "zoom", "spline_filter", "spline_filter1d"], (MAPS[0, 0], 2)
    ),
    **dict.fromkeys(["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"], (MAPS, ROIS, 2)),
    "roi_align_rotated": (MAPS, TURNED, 2),
    "deform_ps_roi_pool": (MAPS, ROIS, None, 1.0, 2, 2, 2),
    "deform_conv2d": (MAPS, OFFSETS, torch.randn(3, 8, 3, 3)),
    "deform_conv3d": (MAPS[None], torch.randn(1, 3, 8, 6, 7), torch.randn(3, 2, 1, 1, 1)),
    "multi_scale_deformable_attention": (
        *ATTENTION,
        torch.rand(1, 2, 1, 1, 3, 2),
        torch.rand(1, 2, 1, 1, 3),
    ),
    "group_norm": (MAPS, torch.ones(8), torch.ones(8), 2),
    "nms": (BOXES, torch.rand(2), 0.1),
    "nms_rotated": (TURNED[:, 1:], torch.rand(1), 0.1),
    "batched_nms": (BOXES, torch.rand(2), torch.arange(2), 0.1),
    "box_area": (BOXES,),
    "box_convert": (BOXES, "xyxy", "xywh"),
    "clip_boxes_to_image": (BOXES, [3, 3]),
    "remove_small_boxes": (BOXES, 2.5),
    "masks_to_boxes": (MAPS[0] > 0,),
    "new_empty_tensor": (MAPS, [0, 2]),
    **{name: (BOXES, BOXES + 1) for name in ops.__all__ if "box_iou" in name},
}
MODULES = {
    "RoIAlign": ((2, 1.0, 2), (MAPS, ROIS)),
    "PSRoIAlign": ((2, 1.0, 2), (MAPS, ROIS)),
    "RoIPool": ((2, 1.0), (MAPS, ROIS)),
    "PSRoIPool": ((2, 1.0), (MAPS, ROIS)),
    "RoIAlignRotated": ((2, 1.0, 2), (MAPS, TURNED)),
    "DeformPSRoIPool": ((1.0, 2, 2, 2), (MAPS, ROIS, None)),
    "DeformConv2d": ((8, 3, 3), (MAPS, OFFSETS)),
    "DeformConv3d": ((2, 3, 1), FUNCTIONS["deform_conv3d"][:2]),
    "GroupNorm": ((2, 8), (MAPS,)),
    "FrozenBatchNorm2d": ((8,), (MAPS,)),
    "MultiScaleRoIAlign": ((["a", "b"], 2, 2), PYRAMID),
}
DROP_INS = {name: getattr(m, name) for m in (functional, ndimage, ops) for name in m.__all__}


class Caller(nn.Module):
    def __init__(self, target, arguments):
        super().__init__()
        self.target, self.arguments = target, arguments

    def forward(self, traced):
        given = enumerate(self.arguments)
        return self.target(
            *(traced[i] if isinstance(a, torch.Tensor | dict) else a for i, a in given)
        )


@pytest.mark.parametrize("name", DROP_INS)
def test_symbolic_trace(name):
    options, arguments = MODULES.get(name) or (None, FUNCTIONS[name])
    model = Caller(DROP_INS[name](*options) if options else DROP_INS[name], arguments)
    graph = pickle.loads(pickle.dumps(symbolic_trace(model)))
    torch.testing.assert_close(graph(arguments), model(arguments), rtol=0, atol=0)


def test_feature_extraction():
    extraction = pytest.importorskip("torchvision.models.feature_extraction")

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.offsets, self.conv = nn.Conv2d(8, 18, 3), ops.DeformConv2d(8, 4, 3)

        def forward(self, x):
            y = self.conv(x, self.offsets(x))
            return functional.interpolate(y, size=x.shape[-2:], mode="bilinear")

    model = Model()
    features = extraction.create_feature_extractor(model, ["conv", "interpolate"])(MAPS)
    assert features["conv"].shape == (2, 4, 4, 5)
    assert torch.equal(features["interpolate"], model(MAPS))


def test_a_pyramids_pooler_as_the_root():
    pool, arguments = (
        ops.MultiScaleRoIAlign(["a"], 2, 2),
        ({"a": MAPS}, [torch.tensor([[1.0, 1, 4, 5]])] * 2, [(6, 7)] * 2),
    )
    assert torch.equal(symbolic_trace(pool)(*arguments), pool(*arguments))


@pytest.mark.filterwarnings("ignore:The TorchScript type system")  # Of FX's own class.
def test_scripting_a_trace_whose_size_is_a_tuple():
    class Model(nn.Module):
        def forward(self, x):
            x = functional.interpolate(x, (4, 4))
            return functional.interpolate(x, size=(2 * x.shape[2], x.size(3)), mode="bilinear")

    assert torch.equal(torch.jit.script(symbolic_trace(Model()))(MAPS), Model()(MAPS))
