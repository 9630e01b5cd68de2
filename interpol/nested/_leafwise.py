"""The one mechanism: deal the arguments out to the components, call, and collect the results."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor

from interpol._dispatch.internals import binding
from interpol.nested import _structure
from interpol.nested._structure import Structure
from interpol.nested._tensor import TRAITS, NestedTensor, assemble, name_of

Key = int | str  # an argument's position, or its keyword
_PLAIN_ERRORS = AssertionError, IndexError, NotImplementedError, RuntimeError, TypeError, ValueError


class Call:
    """A call with ragged arguments. Those in `dealt` have a value for each component."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.function, self.name, self._positional = function, name_of(function), len(args)
        self.values: dict[Key, Any] = dict([*enumerate(args), *kwargs.items()])
        self.nested = {key: v for key, v in self.values.items() if isinstance(v, NestedTensor)}
        self.dealt: dict[Key, list[Any]] = {}
        self.structure: Structure = max(
            (v._structure for v in self.nested.values()), key=len, default=()
        )

    def key(self, position: int, keyword: str) -> Key:
        return position if position < self._positional else keyword

    def deal_nested(self, allowed: Iterable[Key] | None = None) -> None:
        """Gives each component of the nested arguments as a batch of one."""
        for key, value in self.nested.items():
            if allowed is not None and key not in allowed:
                raise TypeError(
                    f"{self.name}: argument {key!r} is shared by the components, "
                    "so it cannot be a NestedTensor"
                )
            if value._structure != self.structure:
                raise mismatch(self.name, self.structure, value._structure)
            self.dealt[key] = value._batches()

    def deal_dense(self, key: Key, axes: int) -> None:
        """Broadcasts the first `axes` axes of a dense argument to the last nested axes."""
        dense, depth = self.values[key], len(self.structure)
        if axes <= 0:
            return
        sizes = [1] * (depth - axes) + list(dense.shape[:axes])
        if not axes <= min(depth, dense.dim()) or any(
            size != 1 and size != n
            for size, lengths in zip(sizes, self.structure, strict=True)
            for n in lengths
        ):
            raise RuntimeError(
                f"{self.name}: the batch axes of a dense operand of shape {list(dense.shape)} "
                f"must match a NestedTensor of {_structure.describe(self.structure)}, or be 1"
            )
        items = [dense[(None,) * (depth - axes)]]
        for lengths in self.structure:
            # One unbind has one backward step, where each index would fill a whole gradient.
            groups = [
                t.unbind() * n if len(t) == 1 else t.unbind()
                for t, n in zip(items, lengths, strict=True)
            ]
            items = [t for group in groups for t in group]
        self.dealt[key] = [t.unsqueeze(0) for t in items]

    def apply(self, values: dict[Key, Any]) -> Any:
        """Calls the function once, with these values in place of the given ones."""
        kwargs: dict[Any, Any] = self.values | values
        return self.function(*[kwargs.pop(i) for i in range(self._positional)], **kwargs)

    def each(self) -> list[Any]:
        results: list[Any] = []
        try:
            for i in range(sum(self.structure[-1])):
                results.append(self.apply({key: own[i] for key, own in self.dealt.items()}))
        except _PLAIN_ERRORS as error:
            if type(error) not in _PLAIN_ERRORS:
                raise
            where = _structure.locate(self.structure, len(results))
            message = str(error).removeprefix(f"{self.name}: ")
            raise type(error)(f"{self.name}: in {where}: {message}") from error
        return results

    def run(self) -> Any:
        """The nested result of a function from batches of one to batches of one, or to scalars."""
        results = self.each()
        for key, value in self.nested.items():
            # The function worked in place, or had nothing to do.
            if all(a is b for a, b in zip(results, self.dealt[key], strict=True)):
                return value
        return _collect(results, self._wrap)

    def _wrap(self, outs: list[Any]) -> NestedTensor:
        batched = outs[0].dim() > 0
        if batched and outs[0].shape[0] != 1:
            raise RuntimeError(f"{self.name}: the arguments must leave the nested axis as it is")
        return assemble(self.structure, outs, batched)


def _collect(results: list[Any], wrap: Callable[[list[Any]], NestedTensor]) -> Any:
    if results and all(isinstance(result, tuple) for result in results):
        return tuple(wrap(list(outs)) for outs in zip(*results, strict=True))
    return wrap(results)


def mismatch(name: str, first: Structure, second: Structure) -> RuntimeError:
    return RuntimeError(
        f"{name}: nested operands must have one structure, "
        f"got {_structure.describe(first)} and {_structure.describe(second)}"
    )


def map(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function on each component, and nests its results.

    Each `NestedTensor` among the arguments gives its component, with no batch axis, and the other
    arguments are passed as they are. A shallower operand is repeated over the deeper lists of
    another. The function returns a tensor, or a tuple of tensors for a tuple of nested tensors.

    >>> import torch
    >>> rows = NestedTensor([[torch.ones(2), torch.ones(3)], [torch.ones(1)]])
    >>> scales = NestedTensor([torch.tensor(10.0), torch.tensor(20.0)])
    >>> map(lambda row, scale: scale * row.sum(), rows, scales)[0].unbind()
    (tensor(20.), tensor(30.))
    """
    return _map(function, args, kwargs)


@binding.opaque  # Dynamo would reuse the traced pieces for another function.
def _map(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    call = Call(function, args, kwargs)
    call.name = f"map of {call.name}"
    if not call.nested:
        raise TypeError(f"{call.name}: one of the arguments must be a NestedTensor")
    for key, value in call.nested.items():
        depth = value.nested_dim()
        if value._structure != call.structure[:depth]:
            raise mismatch(call.name, call.structure, value._structure)
        call.dealt[key] = _structure.repeat(value._leaves(), call.structure[depth:])

    def wrap(outs: list[Tensor]) -> NestedTensor:
        _structure.check_components(call.name, call.structure, outs, *TRAITS)
        return assemble(call.structure, outs, False)

    return _collect(call.each(), wrap)
