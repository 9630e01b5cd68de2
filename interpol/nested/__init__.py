"""Batches of tensors of different sizes, with no padding. See docs/nested.md."""

from interpol.nested import _table  # noqa: F401 (it fills the table of supported functions)
from interpol.nested._construct import (
    as_nested_tensor,
    nested_tensor,
    nested_tensor_from_tensor_mask,
)
from interpol.nested._leafwise import map
from interpol.nested._tensor import NestedTensor

__all__ = [
    "NestedTensor",
    "as_nested_tensor",
    "map",
    "nested_tensor",
    "nested_tensor_from_tensor_mask",
]
