"""Detection operators, with the signatures of torchvision.ops."""

from interpol.ops.deform_conv import DeformConv2d, DeformConv3d, deform_conv2d, deform_conv3d

__all__ = ["DeformConv2d", "DeformConv3d", "deform_conv2d", "deform_conv3d"]
