"""The class: its structure, its properties, and its entry to the table of functions."""

import functools
import numbers
import operator
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from interpol._dispatch.internals import binding
from interpol._dispatch.ragged import Ragged, Roles
from interpol.nested import _padding, _structure
from interpol.nested._structure import Structure

# (function, args, kwargs) to the function's result on ragged operands.
Rule = Callable[[Any, Sequence[Any], dict[str, Any]], Any]
TRAITS = "ndim", "dtype", "device", "layout"
_HINT = "interpol.nested.map applies any function to each component"


def name_of(function: Any) -> str:
    return getattr(function, "__name__", repr(function)).lstrip("_").removesuffix("__")


def _is_list(value: Any) -> bool:
    return value.is_nested if isinstance(value, Tensor) else isinstance(value, _LISTS)


def parse(name: str, data: Any) -> tuple[Structure, list[Tensor]]:
    if not _is_list(data):
        raise TypeError(
            f"{name}: data must be a list of tensors, or of such lists, got {type(data).__name__}"
        )
    return _structure.flatten(name, data, _is_list)


def _common(sizes: Sequence[int]) -> int | None:
    return None if any(n != sizes[0] for n in sizes) else sizes[0] if sizes else 0


@binding.opaque  # Dynamo would reuse the traced pieces for another function.
def _dispatch(function: Any, args: Sequence[Any], kwargs: dict[str, Any], roles: Any = None) -> Any:
    if isinstance(function, str):
        function = getattr(Tensor, function)
    rule = NestedTensor._operator_rule(roles) if roles else NestedTensor._rules.get(function)
    if rule is None:
        raise NotImplementedError(f"{name_of(function)} does not take a NestedTensor; {_HINT}")
    return rule(function, args, kwargs)


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _dispatch(name, args, kwargs)


class NestedTensor(Ragged):
    """A list of tensors of one rank, dtype and device and of any sizes, or a list of such lists.

    It acts as a tensor whose first axes are the lists. This constructor keeps the very tensors
    that it is given; `nested_tensor` and `as_nested_tensor` copy them.

    >>> batch = NestedTensor([torch.ones(3, 4, 5), torch.ones(3, 6, 5)])
    >>> batch.size(), (2 * batch).sum()
    ((2, 3, None, 5), tensor(300.))
    """

    # Both are set in _table.py.
    _rules: ClassVar[dict[Any, Rule]] = {}
    _operator_rule: ClassVar[Callable[[Roles], Rule]]

    # Results stay batches of one, as the functions made them. Dropping that axis and putting it
    # back would lose a channels-last layout, and make autograd copy at each in-place step.
    _stored: list[Tensor]
    _batched: bool
    _structure: Structure
    _like: Tensor  # the first component, or what stands for it when there is none

    def __init__(self, data: Any) -> None:
        structure, leaves = parse("NestedTensor", data)
        _structure.check_components("NestedTensor", structure, leaves, *TRAITS)
        self._set(structure, leaves, False, None)

    def _set(
        self, structure: Structure, stored: list[Tensor], batched: bool, like: Tensor | None
    ) -> None:
        self._structure, self._stored, self._batched = structure, stored, batched
        self._like = stored[0] if stored else torch.empty(0) if like is None else like.new_empty(0)

    def _leaves(self) -> list[Tensor]:
        return [t.squeeze(0) for t in self._stored] if self._batched else self._stored

    def _batches(self) -> list[Tensor]:
        return self._stored if self._batched else [t.unsqueeze(0) for t in self._stored]

    # Dispatch

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _dispatch(function, args, kwargs or {})

    def _run_operator(self, function: Any, roles: Roles, args: Any, kwargs: Any) -> Any:
        return _dispatch(function, args, kwargs, roles)

    def _outline(self) -> Tensor:
        shape = [max(self._sizes(axis), default=0) for axis in range(self.dim())]
        return self._like.new_empty(()).expand(shape)

    def __getattr__(self, name: str) -> Any:
        function = None if name.startswith("_") else getattr(Tensor, name, None)
        if function in self._rules:
            return functools.partial(_method(name), self)
        hint = "" if function is None else f"; {_HINT}"
        raise AttributeError(f"NestedTensor has no attribute '{name}'{hint}")

    __array_ufunc__ = None  # NumPy scalars must leave `number * batch` to us.
    __hash__ = object.__hash__
    __add__, __radd__, __iadd__ = map(_method, ("__add__", "__radd__", "add_"))
    __sub__, __rsub__, __isub__ = map(_method, ("__sub__", "__rsub__", "sub_"))
    __mul__, __rmul__, __imul__ = map(_method, ("__mul__", "__rmul__", "mul_"))
    __truediv__, __rtruediv__, __itruediv__ = map(_method, ("__truediv__", "__rtruediv__", "div_"))
    __floordiv__, __rfloordiv__ = map(_method, ("__floordiv__", "__rfloordiv__"))
    __mod__, __rmod__ = map(_method, ("__mod__", "__rmod__"))
    __ifloordiv__, __imod__ = map(_method, ("floor_divide_", "remainder_"))
    __pow__, __rpow__, __ipow__ = map(_method, ("__pow__", "__rpow__", "pow_"))
    __and__, __rand__, __iand__ = map(_method, ("__and__", "__rand__", "bitwise_and_"))
    __or__, __ror__, __ior__ = map(_method, ("__or__", "__ror__", "bitwise_or_"))
    __xor__, __rxor__, __ixor__ = map(_method, ("__xor__", "__rxor__", "bitwise_xor_"))
    __neg__, __pos__, __abs__, __invert__ = map(_method, ("neg", "positive", "abs", "bitwise_not"))
    __lt__, __le__, __gt__, __ge__ = map(_method, ("lt", "le", "gt", "ge"))

    def __eq__(self, other: Any) -> Any:
        return self.eq(other) if isinstance(other, _OPERANDS) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return self.ne(other) if isinstance(other, _OPERANDS) else NotImplemented

    def __bool__(self) -> bool:
        raise RuntimeError("the truth of a NestedTensor is ambiguous; use any(), all() or len()")

    # Structure

    def __len__(self) -> int:
        return self._structure[0][0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.unbind())

    def unbind(self, dim: int = 0) -> tuple[Any, ...]:
        """The outer entries: tensors, or nested tensors one level less deep."""
        if self._axis("unbind", dim) != 0:
            raise NotImplementedError(f"unbind: a NestedTensor unbinds along dim 0 only, got {dim}")
        return tuple(self._entry(i) for i in range(len(self)))

    def _entry(self, index: int) -> Any:
        structure, span = _structure.child(self._structure, index)
        if structure:
            return assemble(structure, self._stored[span], self._batched, self._like)
        return self._stored[index].squeeze(0) if self._batched else self._stored[index]

    def __getitem__(self, key: Any) -> Any:
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if first is Ellipsis:
            return assemble(self._structure, [t[key] for t in self._leaves()], False, self._like)
        if isinstance(first, slice):
            entries = [self._entry(i) for i in range(len(self))[first]]
            if not entries:
                return assemble(((0,),), [], False, self._like)
            return NestedTensor([entry[tuple(rest)] for entry in entries] if rest else entries)
        if isinstance(first, bool) or not hasattr(first, "__index__"):
            raise TypeError(
                f"a nested axis takes an integer or a slice as index, got {type(first).__name__}"
            )
        index = operator.index(first)
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is outside a NestedTensor of length {len(self)}")
        entry = self._entry(index % len(self))
        return entry[tuple(rest)] if rest else entry

    def __repr__(self) -> str:
        entries = ",\n".join(textwrap.indent(repr(entry), "\t") for entry in self)
        return f"nested_tensor([\n{entries}\n])"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the lists alone, and so does not depend on how they are stored."""
        return NestedTensor, (_structure.unflatten(self._structure, self._leaves()),)

    # Sizes

    def nested_dim(self) -> int:
        """The depth of the lists."""
        return len(self._structure)

    def tensor_dim(self) -> int:
        """The rank of the components."""
        return self._like.dim() - self._batched if self._stored else 0

    def dim(self) -> int:
        return self.nested_dim() + self.tensor_dim()

    @property
    def ndim(self) -> int:
        return self.dim()

    def _axis(self, name: str, dim: int, added: int = 0) -> int:
        rank = self.dim() + added
        if not -rank <= dim < rank:
            raise IndexError(f"{name}: dim must be {-rank} to {rank - 1}, got {dim}")
        return dim % rank

    def _sizes(self, axis: int) -> Sequence[int]:
        depth = self.nested_dim()
        if axis < depth:
            return self._structure[axis]
        return [t.shape[axis - depth + self._batched] for t in self._stored]

    def size(self, dim: int | None = None) -> Any:
        """The size of each axis, or of one: None where the components differ."""
        return self.shape if dim is None else _common(self._sizes(self._axis("size", dim)))

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(_common(self._sizes(axis)) for axis in range(self.dim()))

    def nested_size(self, dim: int | None = None) -> Any:
        """The components' shapes in lists, or their sizes along one axis in tuples."""
        if dim is None:
            shapes = [t.shape[self._batched :] for t in self._stored]
            return _structure.unflatten(self._structure, shapes)
        axis = self._axis("nested_size", dim)
        return _structure.unflatten(self._structure[:axis], self._sizes(axis), tuple)

    def numel(self) -> int:
        return sum(t.numel() for t in self._stored)

    # Properties

    @property
    def dtype(self) -> torch.dtype:
        return self._like.dtype

    @property
    def device(self) -> torch.device:
        return self._like.device

    @property
    def layout(self) -> torch.layout:
        return self._like.layout

    @property
    def is_cuda(self) -> bool:
        return self._like.is_cuda

    def element_size(self) -> int:
        return self._like.element_size()

    def is_floating_point(self) -> bool:
        return self._like.is_floating_point()

    def is_pinned(self) -> bool:
        return all(t.is_pinned() for t in self._stored or [self._like])

    def is_contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
        """Whether each component is. They need not lie next to each other."""
        return all(t.is_contiguous(memory_format=memory_format) for t in self._batches())

    # Autograd

    @property
    def requires_grad(self) -> bool:
        return any(t.requires_grad for t in self._stored or [self._like])

    def requires_grad_(self, requires_grad: bool = True) -> "NestedTensor":
        if self._batched and not self.requires_grad:
            # The gradient must reach the tensors that indexing gives.
            self._set(self._structure, [t.detach() for t in self._leaves()], False, self._like)
        for t in self._stored or [self._like]:
            t.requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> "NestedTensor | None":
        """The components' gradients, with zeros for any that has none; None if none has one."""
        pairs: list[tuple[Tensor, Tensor | None]] = [(t, t.grad) for t in self._stored]
        if all(grad is None for _, grad in pairs):
            return None
        grads = [torch.zeros_like(t) if grad is None else grad for t, grad in pairs]
        return assemble(self._structure, grads, self._batched)

    @grad.setter
    def grad(self, value: None) -> None:
        if value is not None:
            raise TypeError("the grad of a NestedTensor can only be set to None")
        for t in self._stored:
            t.grad = None

    def backward(self, gradient: "NestedTensor | None" = None, **options: Any) -> None:
        """One backward pass from all the components. Scalar ones need no ``gradient``."""
        if gradient is not None and getattr(gradient, "_structure", None) != self._structure:
            raise RuntimeError(
                "backward: gradient must be a NestedTensor of "
                + _structure.describe(self._structure)
            )
        cotangents = None if gradient is None else gradient._leaves()
        torch.autograd.backward(self._leaves(), cotangents, **options)

    # Conversions

    def to_tensor_mask(self, mask_dim: int | None = None) -> tuple[Tensor, Tensor]:
        """The components padded with zeros into one tensor, and a mask that is true on the data.

        The mask covers the first ``mask_dim`` axes. By default those are the fewest that suffice:
        up to the last on which sizes differ, so none if nothing is padded.
        """
        least = max((axis + 1 for axis, n in enumerate(self.shape) if n is None), default=0)
        rank = least if mask_dim is None else mask_dim
        if not least <= rank <= self.dim():
            raise RuntimeError(
                f"to_tensor_mask: mask_dim must be {least} to {self.dim()} for the size "
                f"{self.shape}, got {mask_dim}"
            )
        leaves = self._leaves()
        padded = _padding.pad(self._structure, leaves, self._like)
        return padded, _padding.mask(self._structure, leaves, rank, self.device)

    def to_torch_nested(self, layout: torch.layout = torch.strided) -> Tensor:
        """A differentiable copy as a ``torch.nested`` tensor, which has one level of lists."""
        if self.nested_dim() > 1:
            raise RuntimeError(
                f"to_torch_nested: torch.nested has one level of lists, got {self.nested_dim()}"
            )
        if layout == torch.jagged and (self.shape.count(None) > 1 or self.dim() == 1):
            raise RuntimeError(
                "to_torch_nested: torch.jagged needs components with an axis, and one ragged axis "
                f"at most, got the size {self.shape}; use torch.strided"
            )
        return torch.nested.as_nested_tensor(self._leaves(), self.dtype, self.device, layout)


_LISTS = list, tuple, NestedTensor
_OPERANDS = NestedTensor, Tensor, numbers.Number


def assemble(
    structure: Structure, stored: list[Tensor], batched: bool, like: Tensor | None = None
) -> NestedTensor:
    """A nested tensor from parts that are known to fit."""
    out = NestedTensor.__new__(NestedTensor)
    out._set(structure, stored, batched, like)
    return out
