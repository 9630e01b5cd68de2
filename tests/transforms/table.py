"""Collects the operators that every test in this folder runs on."""

import importlib
import os
import pkgutil

import pytest

from tests.transforms import operators
from tests.transforms.operators import engine

# The long run: ONNX with every option and free sizes, and 200 seeds for the gradchecks.
THOROUGH = os.environ.get("INTERPOL_TEST_THOROUGH") == "1"

OPERATORS = [
    op
    for module in pkgutil.iter_modules(operators.__path__, operators.__name__ + ".")
    for op in importlib.import_module(module.name).OPERATORS
]
# These two reach every rule of Points and Prefilter.
PULL_AND_PUSH = engine.OPERATORS[:2]

each_operator = pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)
