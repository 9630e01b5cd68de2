"""The primitives as ONNX's standard operators. Those that may not match a call then give None."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interpol._backends.overlap import rounded_down
from interpol._core import codes
from interpol._core.grids import apply_matrix, identity_grid, project
from interpol._core.options import Options, OverlapOptions, Shapes, check_boxes
from interpol._core.tables import TableOperands, TableOptions
from interpol._core.taps import past_window
from interpol._core.types import real_dtype, size_tensor

_MODES = {0: "nearest", 1: "linear", codes.KEYS: "cubic"}
_BOUNDS = {codes.ZERO: "zeros", codes.REPLICATE: "border"}
_BOUNDS |= {codes.DCT1: "reflection", codes.DCT2: "reflection"}
_FAR = 2.0**24  # ONNX says nothing of infinite coordinates.
_OUTSIDE = 9.0  # In GridSample's units, past every tap. Far beyond, onnxruntime loses the weights.


def _node(name: str, inputs: Any, shape: Any, **attributes: Any) -> Tensor:
    return torch.onnx.ops.symbolic(name, inputs, attributes, dtype=torch.float32, shape=shape)


def _is_known(condition: Any) -> bool:
    """Whether it holds for every value of the symbolic sizes in it."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def _padding(o: Options) -> str | None:
    """GridSample's name for what the options do at the edge, in the grid's own units."""
    bound, corners = o.bound[0], o.units == codes.CENTRES
    if o.fold == codes.NO_FOLD:
        mirrors = bound in (codes.DCT1, codes.DCT2) and o.units != codes.VOXELS
        return None if mirrors and corners != (bound == codes.DCT1) else _BOUNDS.get(bound)
    if bound > codes.REPLICATE or o.order[0] > 1 or o.units == codes.VOXELS:
        return None
    if o.fold == codes.REFLECT and o.order[0] == 0:  # ONNX rounds first, which moves a tie.
        return None
    mirror = codes.MIRROR if corners else codes.REFLECT
    return "border" if o.fold == codes.CLAMP else "reflection" if o.fold == mirror else None


def _in_voxels(coords: Tensor, s: Shapes, o: Options) -> Tensor:
    if o.source == codes.DISPLACEMENT:
        return coords + identity_grid(s.points, coords.dtype, coords.device)
    points = coords if o.source == codes.GRID else apply_matrix(coords, s.points)
    return project(points) if o.source == codes.PROJECTIVE else points


def grid_sample(image: Tensor, coords: Tensor, s: Shapes, o: Options) -> Tensor | None:
    """A gather with no weight, sum or index."""
    ndim, padding, in_voxels = len(o.order), _padding(o), o.units == codes.VOXELS
    uniform = len({*o.order}) == len({*o.bound}) == 1 and o.order[0] in _MODES
    simple = in_voxels or (
        o.source == codes.GRID and o.margin < 0 and o.fill == 0 and not o.round_up
    )
    fits = ndim == 2 or (ndim == 3 and o.order[0] <= 1)
    types = real_dtype([image.dtype, coords.dtype, o.dtype]) == torch.float32
    blends_fill = o.fill != 0 and padding == "zeros"
    fills = not blends_fill or (math.isfinite(o.fill) and o.order[0] <= 1)
    if not (padding and uniform and simple and fits and types and fills) or o.nu:
        return None
    if o.units == codes.FRACTIONS:
        return None
    x, corners = coords.float(), o.units == codes.CENTRES
    grid = x
    if in_voxels:
        corners, x = o.bound[0] == codes.DCT1, _in_voxels(x, s, o)
        sizes = torch.stack([size_tensor(n, x.dtype, x.device) for n in s.spatial])
        # Ties are settled before the change of units can move them.
        grid = x if o.order[0] else (x + 0.5).floor() if o.round_up else x.round()
        grid = grid.nan_to_num(0.0).clamp(-_FAR, _FAR)
        inside = 1 - torch.maximum(-grid, grid - (sizes - 1)).clamp(0, 1)
        grid = 2 * grid / (sizes - 1).clamp(min=1) - 1 if corners else (2 * grid + 1) / sizes - 1
        grid = grid.flip(-1)
    farthest = _FAR if padding == "reflection" else _OUTSIDE
    grid = grid.clamp(-farthest, farthest)
    rows, channel = math.prod(s.batch), len(s.batch)
    points = s.points if len(s.points) == ndim else [1] * (ndim - 1) + [math.prod(s.points)]
    maps = image.float().expand(*s.batch, *image.shape[channel:])
    operands = (
        maps.reshape(rows, s.channels, *s.spatial),
        grid.expand(*s.batch, *s.points, ndim).reshape(rows, *points, ndim),
    )
    attributes = {
        "mode": _MODES[o.order[0]],
        "padding_mode": padding,
        "align_corners": int(corners),
    }
    out = _node("GridSample", operands, (rows, s.channels, *points), **attributes).reshape(s.values)
    if blends_fill:
        out = out + o.fill * (1 - inside.prod(-1)).unsqueeze(channel)
    if o.margin >= 0:
        out = torch.where(past_window(x, sizes, o).any(-1).unsqueeze(channel), o.fill, out)
    # 0, or NaN for a point that has no place. An infinite one has none in a mirrored image.
    nan = 0 * (x if padding == "reflection" and o.margin < 0 else x.clamp(-_FAR, _FAR))
    return out + nan.sum(-1).unsqueeze(channel)


def _roi_align(x: TableOperands, o: TableOptions) -> Tensor | None:
    sampling = o.order, o.bound, o.anchor, o.per, o.margin, o.fold
    wanted = [1, 1], [codes.REPLICATE] * 2, [codes.AT_EDGES] * 2, [0, 0], 1, codes.CLAMP
    if sampling != wanted or x.image_index is None or o.grouped or o.trim:
        return None
    index = x.image_index.float()
    start, length = (t.float().expand(index.shape[0], 2) for t in x.boxes)
    low, high = start + 0.5, start + length + 0.5
    if o.samples == 0:
        # The runtime counts its samples from the corners. Rounding must not change that count.
        bins = low.new_tensor(o.shape)
        surplus = (((high - 0.5) - (low - 0.5)) / bins).ceil() - (length / bins).ceil()
        high = high - surplus * 2.0**-22 * (low.abs() + high.abs() + 1)
    rois = torch.cat([high, low], 1).flip(1)
    # ONNX says nothing of NaN, and onnxruntime would loop over it.
    lost = (rois.sum(1) + index).isnan()
    rois, index = torch.where(lost[:, None], 0.0, rois), torch.where(lost, 0.0, index).long()
    attributes = {
        "output_height": o.shape[0],
        "output_width": o.shape[1],
        "sampling_ratio": o.samples,
    }

    def pooled(maps: Tensor, rois: Tensor, index: Tensor) -> Tensor:
        shape = rois.shape[0], maps.shape[1], *o.shape
        return _node("RoiAlign", (maps.float(), rois, index), shape, **attributes)

    if x.level is None:
        out = pooled(x.sources[0], rois, index)
    else:
        rows = [(x.level == level).nonzero()[:, 0] for level in range(len(x.sources))]
        parts = [pooled(maps, rois[r], index[r]) for maps, r in zip(x.sources, rows, strict=True)]
        out = rois.new_zeros(rois.shape[0], *parts[0].shape[1:])
        out = out.index_put([torch.cat(rows)], torch.cat(parts))
    return out + torch.where(lost, math.nan, 0.0).view(-1, 1, 1, 1)


def _repeats_evenly(outputs: Any, size: Any) -> bool:
    """Whether the factor is whole, and float32 holds its inverse well: it does not for 41."""
    if not _is_known(outputs % size == 0):
        return False
    factor = np.float32(int(outputs // size))
    return bool(1 / factor * factor == 1)


def _resize(image: Tensor, o: TableOptions) -> Tensor | None:
    """The box is the whole image, as `functional.interpolate` has it."""
    order, widened, ndim = o.order[0], o.filter == codes.WIDENED, len(o.shape)
    from_first = o.anchor[0] == codes.AT_FIRST
    attributes: dict[str, Any] = {"coordinate_transformation_mode": "half_pixel"}
    if order == 0:
        # Elsewhere onnxruntime's division and torch's product can choose different neighbours.
        if not all(map(_repeats_evenly, o.shape, image.shape[2:])):
            return None
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    elif order == codes.LANCZOS or not (ndim == 2 or (ndim == 3 and order == 1 and not widened)):
        return None
    elif from_first:
        attributes = {"coordinate_transformation_mode": "align_corners"}
    if widened:
        attributes |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    shape = *image.shape[:2], *o.shape
    sizes = torch.stack([size_tensor(n, torch.int64, image.device) for n in shape])
    mode = _MODES.get(order, "cubic")
    return _node("Resize", (image.float(), None, None, sizes), shape, mode=mode, **attributes)


def tables(x: TableOperands, o: TableOptions) -> Tensor | None:
    narrow = all(t.is_floating_point() and t.dtype != torch.float64 for t in x.sources)
    if o.result != codes.VALUES or o.lost or o.dtype == torch.float64 or not narrow:
        return None
    if o.filter == codes.MEAN:
        return _roi_align(x, o)
    return _resize(x.sources[0], o) if o.as_interpolate else None


def deform_conv(
    image: Tensor, points: Tensor, mask: Tensor | None, weight: Tensor, o: Options
) -> Tensor | None:
    """The operands of `sample_matmul`, whose `as_conv2d` is in the options' lattice."""
    if (
        not o.lattice
        or o.order != [1, 1]
        or o.bound != [codes.ZERO] * 2
        or o.dtype != torch.float32
    ):
        return None
    kernel, stride, padding, dilation = (list(o.lattice[k : k + 2]) for k in range(0, 8, 2))
    shape = [
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, p, d in zip(image.shape[3:], kernel, stride, padding, dilation, strict=True)
    ]

    def lattice(sizes: list[int], steps: list[int]) -> Tensor:
        grid = identity_grid(sizes, torch.float32, image.device).flatten(0, 1).t()
        return torch.stack([grid[0] * steps[0], grid[1] * steps[1]])

    taps = torch.stack(
        [row - pad for row, pad in zip(lattice(kernel, dilation), padding, strict=True)]
    )
    offsets = points.float().transpose(3, 4) - (taps.t()[..., None] + lattice(shape, stride))
    batch, (groups, outputs, _) = image.shape[0], weight.shape
    operands = (
        image.float().flatten(1, 2),
        weight.reshape(groups * outputs, -1, *kernel),
        offsets.reshape(batch, -1, *shape),
        None,
        None if mask is None else mask.float().reshape(batch, -1, *shape),
    )
    attributes = {
        "strides": stride,
        "pads": padding * 2,
        "dilations": dilation,
        "kernel_shape": kernel,
    }
    attributes |= {"group": groups, "offset_group": image.shape[1]}  # type: ignore[dict-item]
    out = _node("DeformConv", operands, (batch, groups * outputs, *shape), **attributes)
    return out.reshape(batch, groups, outputs, -1)


def suppress(boxes: Tensor, scores: Tensor, classes: Tensor | None, o: OverlapOptions) -> Tensor:
    check_boxes(boxes, scores, classes)
    if boxes.shape[1] != 4 or not o.threshold >= 0:
        raise NotImplementedError(
            "ONNX suppresses only upright 2-d boxes, at a threshold of 0 or more; "
            f"got boxes of {boxes.shape[1]} columns and {o.threshold}"
        )
    # ONNX's sort is stable. Ranks then stand in for the scores, so that nothing ties.
    scores = scores.to(real_dtype([scores.dtype]))
    finite = scores.clamp(max=torch.finfo(torch.float32).max)
    order = torch.where(scores.isnan(), torch.inf, finite).sort(descending=True).indices
    # ONNX would turn an inverted box round. An empty one overlaps nothing there either.
    boxes = boxes[order].float()
    sides = boxes[:, 2:] - boxes[:, :2]
    boxes = torch.where(((sides > 0) & (sides < torch.inf)).all(1, keepdim=True), boxes, 0.0)
    position = torch.arange(boxes.shape[0], device=boxes.device)
    scores = (boxes.shape[0] - position).float()[None]
    if classes is not None:
        # A row of scores for each class, in which other classes' boxes fall below the cut.
        classes, ordered = classes[order], classes.sort().values
        earlier = ordered[(position - 1).clamp(min=0)]
        distinct = ordered[((position == 0) | (ordered != earlier)).nonzero()[:, 0]]
        scores = torch.where(distinct[:, None] == classes, scores, 0.0)
    # This only makes a symbol for the result's length.
    length = scores.nonzero().shape[0]
    limits = (
        position.new_full([1], 1 << 31) - 1,
        boxes.new_full([1], rounded_down(min(o.threshold, 1.0), torch.float32)),
        boxes.new_full([1], 0.5),
    )
    chosen = torch.onnx.ops.symbolic(
        "NonMaxSuppression",
        (boxes[None], scores[None], *limits),
        dtype=torch.int64,
        shape=(length, 3),
    )[:, 2]
    return torch.full_like(order, -1).scatter(0, chosen, order[chosen])
