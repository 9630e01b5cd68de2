"""The sampling operators as plain loops over their definitions, in differentiable torch."""

import itertools
import math

import torch

from tests.dispatch.reference import axis_matrix


def read(image, point, order=1, bound="zero"):
    """Each channel of (C, *spatial) at one point."""
    for x in reversed(point):
        x = torch.as_tensor(x, dtype=image.dtype)
        image = image @ axis_matrix(x, image.shape[-1], order, bound)
    return image


def read_snapped(image, y, x, margin, order):
    """None if the point is further than the margin from the map."""
    height, width = image.shape[1:]
    if not (-margin <= y <= height - 1 + margin and -margin <= x <= width - 1 + margin):
        return None
    return read(image, (y.clamp(0, height - 1), x.clamp(0, width - 1)), order, "replicate")


def deform_conv(input, offset, weight, bias, stride, padding, dilation, mask, order=1):
    ndim, kernel = input.dim() - 2, weight.shape[2:]
    offset = offset.unflatten(1, (-1, math.prod(kernel), ndim))
    mask, fields = mask.unflatten(1, offset.shape[1:3]), offset.shape[1]
    groups, rows = input.shape[1] // weight.shape[1], []
    for n, *at in itertools.product(range(len(input)), *map(range, offset.shape[4:])):
        taps = []
        for t, tap in enumerate(itertools.product(*map(range, kernel))):
            samples = []
            for q, image in enumerate(input[n].chunk(fields)):
                point = [
                    at[d] * stride[d]
                    - padding[d]
                    + tap[d] * dilation[d]
                    + offset[(n, q, t, d, *at)]
                    for d in range(ndim)
                ]
                samples.append(mask[(n, q, t, *at)] * read(image, point, order))
            taps.append(torch.cat(samples))
        pairs = zip(weight.chunk(groups), torch.stack(taps, 1).chunk(groups), strict=True)
        rows.append(torch.cat([w.flatten(1) @ column.flatten() for w, column in pairs]) + bias)
    return torch.stack(rows).unflatten(0, (len(input), *offset.shape[4:])).movedim(-1, 1)


def deform_ps_roi_pool(data, rois, trans, scale, dim, group, bins, parts, samples, std, order=1):
    out, parts = data.new_zeros(len(rois), dim, bins, bins), parts or bins
    trans = data.new_zeros(len(rois), 2, parts, parts) if trans is None else trans
    for k, c, i, j in itertools.product(*map(range, out.shape)):
        x1, y1, x2, y2 = (math.copysign(math.floor(abs(v) + 0.5), v) for v in rois[k, 1:].tolist())
        h, w = max((y2 + 1 - y1) * scale, 0.1), max((x2 + 1 - x1) * scale, 0.1)
        m = c // (dim // (trans.shape[1] // 2))
        dx, dy = std * trans[k, 2 * m : 2 * m + 2, i * parts // bins, j * parts // bins]
        channel = (c * group + i * group // bins) * group + j * group // bins
        kept = []
        for a, b in itertools.product(range(samples), repeat=2):
            y = y1 * scale - 0.5 + h * ((i + a / samples) / bins + dy)
            x = x1 * scale - 0.5 + w * ((j + b / samples) / bins + dx)
            value = read_snapped(data[int(rois[k, 0]), channel, None], y, x, 0.5, order)
            kept += [] if value is None else [value[0]]
        out[k, c, i, j] = sum(kept) / max(len(kept), 1)
    return out


def roi_align_rotated(input, rois, bins, scale, ratio, aligned, clockwise, order=1):
    out = input.new_zeros(len(rois), input.shape[1], *bins)
    for k, (image, cx, cy, w, h, angle) in enumerate(rois):
        cx, cy, w, h = cx * scale - aligned / 2, cy * scale - aligned / 2, w * scale, h * scale
        w, h = (w, h) if aligned else (w.clamp(min=1), h.clamp(min=1))
        angle = -angle if clockwise else angle
        rows, columns = (
            ratio or math.ceil(s.item() / n) for s, n in zip((h, w), bins, strict=True)
        )
        for i, j, a, b in itertools.product(*map(range, (*bins, rows, columns))):
            v = -h / 2 + (i + (a + 0.5) / rows) * h / bins[0]
            u = -w / 2 + (j + (b + 0.5) / columns) * w / bins[1]
            y, x = cy - u * angle.sin() + v * angle.cos(), cx + u * angle.cos() + v * angle.sin()
            if (value := read_snapped(input[int(image)], y, x, 1, order)) is not None:
                out[k, :, i, j] += value / (rows * columns)
    return out


def attention(value, shapes, starts, locations, weights, order=1):
    out = value.new_zeros(*weights.shape[:3], value.shape[3])
    for at in itertools.product(*map(range, weights.shape)):
        b, q, head, level, _ = at
        (height, width), (x, y) = shapes[level], locations[at]
        image = value[b, starts[level] :][: height * width, head].T.unflatten(1, (height, width))
        out[b, q, head] += weights[at] * read(image, (y * height - 0.5, x * width - 0.5), order)
    return out.flatten(2)
