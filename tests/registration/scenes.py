"""Small images with known answers."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

import interpol
from interpol import fields, io


def texture(*shape, seed=0):
    """Detail at two scales, from 0 to 1."""
    noise = np.random.default_rng(seed).standard_normal((2, *shape))
    parts = gaussian_filter(noise[0], 1.5), gaussian_filter(noise[1], 4)
    image = sum(part / part.std() for part in parts)
    return torch.from_numpy((image - image.min()) / np.ptp(image)).float()


def smooth_field(shape, size=2.0, dtype=torch.float32):
    return fields.from_bspline(
        size * torch.randn(*[6] * len(shape), len(shape), dtype=dtype), shape
    )


def turn(shape, degrees, shift=(0, 0), scale=1.0):
    """The 2-d displacement of a turn about the centre."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    change = scale * np.array([[cos, -sin], [sin, cos]]) - np.eye(2)
    offset = shift - change @ (np.array(shape) - 1) / 2
    return interpol.affine_grid(torch.tensor(np.column_stack([change, offset])).float(), shape)


def warped(image, displacement):
    return interpol.warp(image, displacement, 3, "dct2", True, True)


def error(found, truth):
    """The mean distance, over the voxels whose match lies in the image."""
    inside = interpol.warp(torch.ones(truth.shape[:-1]), truth) > 0.99
    return float((found - truth).norm(dim=-1)[inside].mean())


def oblique(shape, spacing, angles, flip=False):
    """A geometry that is centred near (10, -20, 30)."""
    ndim = len(shape)
    direction = Rotation.from_euler("zyx"[: len(angles)], angles).as_matrix()[:ndim, :ndim]
    direction = direction * [-1 if flip else 1, 1, 1][:ndim]
    half = direction @ (np.multiply(spacing, np.subtract(shape, 1)) / 2)
    return io.Geometry(shape, spacing, [10, -20, 30][:ndim] - half, direction)


FIXED = oblique((22, 26, 18), (1.6, 1.3, 2.1), (0.3, -0.2, 0.1))
MOVING = oblique((30, 20, 34), (1.4, 2.2, 1.2), (1.4, 0.2, -0.4), flip=True)


def oblique_pair():
    """Two scans of one object, and the transform between them."""
    world = oblique((44, 44, 44), (1.8,) * 3, (0, 0, 0))
    source = io.Image(texture(*world.shape), world)
    linear, centre = Rotation.from_rotvec([0.1, -0.05, 0.08]).as_matrix(), np.array([10, -20, 30])
    matrix = np.column_stack([linear, centre + [2, -1, 1.5] - linear @ centre])
    truth = io.Transform(matrix, io.Image(smooth_field(world.shape, 2.5).movedim(-1, 0), world))
    return io.resample(source, FIXED, truth, 3), io.resample(source, MOVING, None, 3), truth
