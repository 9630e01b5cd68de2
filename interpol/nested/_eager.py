"""Keeps torch.compile out of the rules.

It would trace their pieces one by one, and reuse a piece for another function that is called
with like arguments.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch


def eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compiler.disable`, put off until the compiler is loaded, which takes a second."""
    hidden: list[Callable[..., Any]] = []

    def call(*args: Any) -> Any:
        if not torch.compiler.is_compiling() and "torch._dynamo" not in sys.modules:
            return function(*args)
        if not hidden:
            hidden.append(torch.compiler.disable(function))
        return hidden[0](*args)

    return call
