"""The torch functions that take a ragged batch, by rule.

A name stands for the function in ``torch``, the one in ``torch.nn.functional`` and the method,
and for their in-place forms, wherever those exist. docs/nested.md lists them too.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from interpol.nested import _layers, _rules
from interpol.nested._layers import by_roles
from interpol.nested._tensor import NestedTensor, Rule

UNARY = """
    abs acos acosh angle asin asinh atan atanh bitwise_not ceil cos cosh deg2rad digamma erf erfc
    erfinv exp exp2 expm1 floor frac isfinite isinf isnan lgamma log log10 log1p log2 logical_not
    logit mvlgamma nan_to_num neg positive rad2deg reciprocal round rsqrt sgn sign sin sinc sinh
    sqrt square tan tanh trunc zero
"""
BINARY = """
    add addcdiv addcmul atan2 bitwise_and bitwise_or bitwise_xor clamp clamp_max clamp_min clip
    copy copysign div eq fill floor_divide fmod ge gt hypot isclose le lerp logaddexp logical_and
    logical_or logical_xor lt masked_fill maximum minimum mul ne pow remainder rsub sub true_divide
    where xlogy
"""
ACTIVATIONS = """
    celu dropout elu gelu hardsigmoid hardswish hardtanh leaky_relu mish relu relu6 selu sigmoid
    silu softplus threshold
"""
CONVERSIONS = """
    bfloat16 bool clone contiguous cpu cuda detach double float full_like half int long ones_like
    pin_memory rand_like randn_like to zeros_like
"""
LAYERS = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d conv_transpose3d dropout1d dropout2d dropout3d group_norm
    layer_norm linear max_pool1d max_pool2d max_pool3d pad pixel_shuffle prelu
"""
LOSSES = "cross_entropy l1_loss mse_loss nll_loss smooth_l1_loss"
OPERATORS = "add and floordiv mod mul or pow sub truediv xor"


def _add(rule: Rule, names: str, homes: Any = (torch, F, Tensor), forms: str = "{}") -> None:
    for name in names.split():
        for home in homes:
            for form in forms.split():
                function = getattr(home, form.format(name), None)
                if callable(function):  # torch.float is no function.
                    NestedTensor._rules[function] = rule


_add(_rules.operator, OPERATORS, [Tensor], "__{}__ __r{}__")
_add(_rules.elementwise, UNARY + BINARY + ACTIVATIONS, forms="{} {}_")
_add(_rules.conversion, CONVERSIONS)
_add(_rules.reduction, "all any amax amin mean sum")
_add(_rules.along("dim"), "argmax argmin log_softmax softmax squeeze")
_add(_rules.along("dim", added=1), "unsqueeze")
_add(_rules.along("source", "destination"), "movedim")
_add(_rules.along("dim0", "dim1"), "transpose")
_add(_rules.cat, "cat")
_add(_rules.batch_norm, "batch_norm", [F])
_add(_layers.interpolate, "interpolate")
_add(by_roles({"input": (0, "batch")}), LAYERS, forms="{} {}_with_indices")
_add(by_roles({"input": (0, "batch"), "target": (1, "batch")}), LOSSES)
_add(by_roles({"input": (0, "batch"), "grid": (1, "batch")}), "grid_sample")
NestedTensor._operator_rule = by_roles
