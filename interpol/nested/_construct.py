"""The constructors that copy."""

from typing import Any

import torch
from torch import Tensor

from interpol._core.arguments import check_tensor
from interpol.nested import _padding
from interpol.nested._structure import check_components
from interpol.nested._tensor import NestedTensor, assemble, parse

Device = torch.device | str | int | None


def _copy(
    name: str, data: Any, dtype: torch.dtype | None, device: Device, pin_memory: bool, detach: bool
) -> NestedTensor:
    structure, leaves = parse(name, data)
    kept = [trait for trait, new in [("dtype", dtype), ("device", device)] if new is None]
    check_components(name, structure, leaves, "ndim", "layout", *kept)

    def convert(t: Tensor) -> Tensor:
        t = t.detach() if detach else t
        t = t.to(device=device, dtype=dtype, copy=True, memory_format=torch.contiguous_format)
        return t.pin_memory() if pin_memory else t

    if leaves:
        return assemble(structure, [convert(t) for t in leaves], False)
    like = data._like if isinstance(data, NestedTensor) else torch.empty(0)
    return assemble(structure, [], False, convert(like))


def nested_tensor(
    data: Any,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> NestedTensor:
    """Copies tensors into a nested tensor, without their autograd history.

    Args:
        data: a list of tensors of one rank, a list of such lists to any depth, a `NestedTensor`
            or a ``torch.nested`` tensor.
        dtype, device: of the result. Without them, the components must agree.
        requires_grad: whether each component is a leaf that collects a gradient.
        pin_memory: whether to copy into pinned memory, which needs an accelerator.

    >>> nested_tensor([torch.ones(3, 100, 100), torch.ones(3, 200, 250)]).nested_size(3)
    (100, 250)
    """
    out = _copy("nested_tensor", data, dtype, device, pin_memory, detach=True)
    return out.requires_grad_(requires_grad)


def as_nested_tensor(
    data: Any,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> NestedTensor:
    """`nested_tensor`, but gradients flow back to ``data``. A `NestedTensor` is returned as is."""
    if not isinstance(data, NestedTensor):
        out = _copy("as_nested_tensor", data, dtype, device, pin_memory, detach=False)
        return out.requires_grad_() if requires_grad else out
    changes = {
        "to": dtype not in (None, data.dtype)
        or (device is not None and torch.empty(0, device=device).device != data.device),
        "requires_grad_": requires_grad and not data.requires_grad,
        "pin_memory": pin_memory and not data.is_pinned(),
    }
    for method, needed in changes.items():
        if needed:
            raise NotImplementedError(
                f"as_nested_tensor does not convert a NestedTensor; call its `{method}` method"
            )
    return data


def nested_tensor_from_tensor_mask(
    tensor: Tensor, mask: Tensor, nested_dim: int = 1
) -> NestedTensor:
    """The inverse of `NestedTensor.to_tensor_mask`. It copies, and gradients reach ``tensor``.

    Args:
        tensor: the padded data.
        mask: booleans over the first axes of ``tensor``, true on the data, which comes before
            the padding on each axis. An axis of size 1 broadcasts.
        nested_dim: how many of the first axes become lists.

    >>> mask = torch.tensor([[True, True], [True, False]])
    >>> nested_tensor_from_tensor_mask(torch.tensor([[1, 2], [3, 0]]), mask).unbind()
    (tensor([1, 2]), tensor([3]))
    """
    name = "nested_tensor_from_tensor_mask"
    check_tensor(name, "tensor", tensor)
    check_tensor(name, "mask", mask)
    if mask.dtype != torch.bool:
        raise TypeError(f"{name}: mask must hold booleans, got {mask.dtype}")
    if not 1 <= nested_dim <= tensor.dim():
        raise RuntimeError(f"{name}: nested_dim must be 1 to {tensor.dim()}, got {nested_dim}")
    pairs = zip(mask.shape, tensor.shape, strict=False)
    if mask.dim() > tensor.dim() or any(m not in (1, n) for m, n in pairs):
        raise RuntimeError(
            f"{name}: mask must match the first axes of the tensor, {list(tensor.shape)}, "
            f"got shape {list(mask.shape)}"
        )
    rank = max(mask.dim(), nested_dim)
    # One transfer, where reading each size from a GPU would wait for it each time.
    mask = mask.cpu()[(..., *[None] * (rank - mask.dim()))].expand(tensor.shape[:rank])
    structure, views = _padding.unpad(name, tensor, mask, nested_dim)
    leaves = [t.clone(memory_format=torch.contiguous_format) for t in views]
    return assemble(structure, leaves, False, tensor)
