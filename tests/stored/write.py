"""Writes what a user might store: `python -m tests.stored.write FOLDER`.

Run it once for a release that changes a format, into a new folder. No written file ever changes.
"""

import sys
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
import zarr
from torch import Tensor, nn

import interpol
from interpol import functional, io, nested, ops, registration, testing, tiled

POINTS = [[1.0, -3.0], [14.5, 8.25], [30.0, 22.0]]


class Model(nn.Module):
    """Reaches every forward operator through the public functions."""

    def __init__(self):
        super().__init__()
        self.conv = ops.DeformConv2d(4, 2, 1)

    def forward(self, x: Tensor, grid: Tensor, rois: Tensor) -> list[Tensor]:
        return [
            interpol.grid_pull(x, grid, 3, "dct2", True, True),
            interpol.grid_push(x, grid, [5, 4]),
            interpol.grid_pull((x > 0).long(), grid),
            functional.interpolate(x, [4, 9], mode="bilinear"),
            interpol.restrict(x, 2),
            ops.roi_align(x, rois, [2, 2], 1.0, 2, True, 1, True),
            ops.ps_roi_pool(x, rois, [2, 2]),
            ops.roi_pool(x, rois, [2, 2]),
            self.conv(x, grid.movedim(-1, 1) / 4),
            ops.nms(rois[:, 1:], rois[:, 4], 0.1),
        ]


class Gradients(Model):
    """A trace of a backward pass holds the backward operators."""

    def forward(self, x, grid, rois):
        outs = super().forward(x, grid, rois)
        taps = torch.arange(4).view(2, 2)
        outs.append(interpol.apply_tables(x, [taps], [rois[:2, 1:3]]))
        total = outs[5].square().sum() + outs[-1].square().sum()
        return [*outs, *torch.autograd.grad(total, (x, rois), create_graph=True)]


class Untraceable(Model):
    """torch cannot trace a list of bools, so only a script can name these two operators."""

    def forward(self, x: Tensor, grid: Tensor, rois: Tensor) -> list[Tensor]:
        none: list[Tensor] = []
        o = x.dtype, [1, 1], [0, 0], none, -1.0, 0.0, 0, 0, False, 0, 0, False, False
        operands = x[:, None], grid.reshape(1, 1, 1, -1, 2), None, self.conv.weight.view(1, 2, 4)
        cotangent = x[:, :2].reshape(1, 1, 2, -1)
        return [
            torch.ops.interpol.traced_contract(x, x, grid, None, None, [True, False], *o)[0],
            torch.ops.interpol.traced_deform_conv_backward(
                *operands, cotangent, [True, True, False, True], *o
            )[0],
        ]


class Backward(Model):
    """Calls the backward operators as a captured training step does."""

    def forward(self, x: Tensor, grid: Tensor, rois: Tensor) -> list[Tensor]:
        none: list[int] = []
        o = x.dtype, [1, 1], [0, 0], none, -1.0, 0.0, 0, 0, False, 0, 0, False, False
        taps, which = torch.arange(4).view(2, 2), torch.zeros([1], dtype=torch.int64)
        tables, corner = taps.expand(1, 2, 2, 2), x[:, :, :2, :2]
        columns, coords = x[:, None], grid.reshape(1, 1, 1, -1, 2)
        weight, cotangent = self.conv.weight.view(1, 2, 4), x[:, :2].reshape(1, 1, 2, -1)
        return super().forward(x, grid, rois) + [
            torch.ops.interpol.contract(x, x, grid, None, None, [True, False], *o)[0],
            torch.ops.interpol.table_dot(x, x[..., :2], taps, x.dtype, -1, none),
            torch.ops.interpol.product_dot(
                x, corner, which, tables, tables * 0.5, x.dtype, [2, 2], False, none
            ),
            torch.ops.interpol.deform_conv_backward(
                columns, coords, None, weight, cotangent, [True, True, False, True], *o
            )[0],
        ]


def save_program(program, path):
    """Without the debugging records, which name the writer's folders."""
    whole = zipfile.ZipFile(BytesIO(program.save_to_buffer()))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as kept:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):
                kept.writestr(name, whole.read(name))


def write_models(folder):
    inputs = (
        torch.randn(1, 4, 6, 7),
        5 * torch.rand(1, 6, 7, 2),
        torch.tensor([[0, 0.3, 0.6, 4.2, 3.9], [0, 1.1, 0.2, 5.8, 4.7]]),
    )
    leaves = tuple(t.clone().requires_grad_() for t in inputs)
    models = {
        "scripted": Model(),
        "untraceable": Untraceable(),
        "traced": Gradients(),
        "exported": Backward(),
    }
    for name in "scripted", "untraceable":
        save_program(torch.jit.script(models[name]), folder / f"{name}.pt")
    traced = torch.jit.trace(models["traced"], leaves, check_trace=False, strict=False)
    save_program(traced, folder / "traced.pt")
    program = torch.export.export(models["exported"], inputs)
    for node in program.graph.nodes:  # They name the writer's folders.
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "exported.pt2")
    outputs = {name: [t.detach() for t in model(*leaves)] for name, model in models.items()}
    torch.save({"inputs": inputs, "outputs": outputs}, folder / "models.pt")


def modules():
    """Each public module, with arguments to call it with."""
    x, volume = torch.randn(1, 4, 8, 8), torch.randn(1, 2, 3, 3, 3)
    rois = torch.tensor([[0, 0.3, 0.6, 6.2, 5.9]])
    pyramid = {"a": x, "b": x[..., ::2, ::2]}, [rois[:, 1:] * 2], [(16, 16)]
    pair = torch.rand(1, 1, 12, 12), torch.rand(1, 1, 12, 12)
    return [
        (ops.DeformConv2d(4, 2, 1), (x, torch.randn(1, 2, 8, 8))),
        (ops.DeformConv3d(2, 2, 1), (volume, torch.randn(1, 3, 3, 3, 3))),
        (ops.DeformPSRoIPool(1.0, 1, 2, 2, trans_std=0.1), (x, rois, torch.randn(1, 2, 2, 2))),
        (ops.DeformPSRoIPool(1.0, 1, 2, 2, trans_std=0.0), (x, rois, torch.randn(1, 2, 2, 2))),
        (ops.FrozenBatchNorm2d(4), (x,)),
        (ops.GroupNorm(2, 4), (x,)),
        (ops.MultiScaleRoIAlign(["a", "b"], 2, 2), pyramid),
        (ops.PSRoIAlign(2, 1.0, 2), (x, rois)),
        (ops.PSRoIPool(2, 1.0), (x, rois)),
        (ops.RoIAlign(2, 1.0, -1, True), (x, rois)),
        (ops.RoIAlignRotated(2, 1.0), (x, torch.tensor([[0, 4, 4, 5, 3, 0.4]]))),
        (ops.RoIPool(2, 1.0), (x, rois)),
        (registration.Rigid((6, 5)), ()),
        (registration.Affine((6, 5), 2), ()),
        (registration.BSpline((6, 5), spacing=4), ()),
        (registration.Diffeomorphic((6, 5), spacing=4), ()),
        (registration.MeanSquaredError(), pair),
        (registration.LocalCorrelation(5), pair),
        (registration.MutualInformation(8), pair),
    ]


def write_modules(folder):
    calls = modules()
    for module, _ in calls:
        for tensor in module.state_dict().values():
            tensor.uniform_(0.2, 0.8)
    outputs = [module(*args).detach() for module, args in calls]
    torch.save({"calls": calls, "outputs": outputs}, folder / "modules.pt")
    torch.save([module.state_dict() for module, _ in calls], folder / "state_dicts.pt")


def write_registration(folder):
    geometry = io.Geometry((20, 20), spacing=(2.0, 1.5), origin=(3, -5))
    moving = interpol.resize(torch.rand(6, 6), shape=[20, 20], interpolation=3)
    fixed = interpol.warp(moving, torch.full((20, 20, 2), 0.7), 3, "dct2", True)
    images = io.Image(fixed, geometry), io.Image(moving, geometry)
    results = {
        "linear": registration.register(*images, model="affine"),
        "deformable": registration.register(*images),
    }
    suffixes = {"linear": ".tfm .txt .mat .h5", "deformable": ".h5 .nii.gz .nrrd .mha"}
    mapped = {}
    for kind, result in results.items():
        for suffix in suffixes[kind].split():
            result.save(folder / f"{kind}{suffix}")
            transform = io.read_transform(folder / f"{kind}{suffix}")
            mapped[f"{kind}{suffix}"] = transform.to_moving(torch.tensor(POINTS).double())
    torch.save(mapped, folder / "transforms.pt")

    result, index = results["deformable"], torch.tensor([[4.0, 6.0], [12.5, 9.0]])
    objects = {
        "registration": result,
        "image": images[1],
        "transform": io.read_transform(folder / "deformable.h5"),
        "nested": nested.nested_tensor([torch.ones(1, 2), torch.zeros(1, 3)]),
        "enums": [
            interpol.bounds.BoundType.dct2,
            interpol.bounds.ExtrapolateType.hist,
            interpol.splines.InterpolationType.cubic,
        ],
        "info": interpol.backend.Info({"cpu": "torchscript"}, {"torchscript": "any device"}, {}),
        "case": next(iter(testing.cases())),
        "moving": moving,
        "index": index,
        "displacement": result.displacement,
        "warped": result.warp(images[1]).data,
        "to_fixed": result.to_fixed(index),
    }
    torch.save(objects, folder / "objects.pt")


def tiled_source():
    return (np.arange(32 * 24, dtype=np.float32).reshape(32, 24) * 7) % 23


def tiled_call(source):
    matrix = [[0.9, 0.1, 0.5], [-0.1, 1.0, 1.5]]
    return tiled.affine_pull(source, matrix, [32, 24], "cubic", "dct2", True, chunks=(16, 12))


def write_tiles(folder):
    """Two runs that stopped half way: one from memory, and one from a Zarr folder."""
    stored = zarr.create_array(folder / "source.zarr", data=tiled_source(), chunks=(16, 24))
    for name, source in ("from_memory", tiled_source()), ("from_zarr", stored):
        path = folder / f"{name}.zarr"
        np.save(folder / "tiled.npy", tiled.to_zarr(tiled_call(source), path, workers=1)[:])
        out = zarr.open_array(path, mode="r+")
        out.attrs["interpol"] = out.attrs["interpol"] | {"finished": False}
        for chunk in "c/0/1", "c/1/0":
            (path / chunk).unlink()


if __name__ == "__main__":
    torch.manual_seed(0)
    for write in write_models, write_modules, write_registration, write_tiles:
        write(Path(sys.argv[1]))
