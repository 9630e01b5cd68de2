"""Collects the operators that every test in this folder runs on."""

import importlib
import os
import pkgutil

import pytest

from tests.dispatch import operators
from tests.dispatch.operators import engine

# docs/contributing.md says what each level adds.
_LEVEL = int(os.environ.get("INTERPOL_TEST_THOROUGH") or 0)
THOROUGH, EXHAUSTIVE = _LEVEL >= 1, _LEVEL >= 2

OPERATORS = [
    op
    for module in pkgutil.iter_modules(operators.__path__, operators.__name__ + ".")
    for op in importlib.import_module(module.name).OPERATORS
]
# These two reach every rule of Points and Prefilter.
PULL_AND_PUSH = engine.OPERATORS[:2]

# The slowest tests leave to the exhaustive run the operators that add little to another.
DISTINCT = [op for op in OPERATORS if EXHAUSTIVE or not op.similar]

each_operator = pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)
each_distinct = pytest.mark.parametrize("op", DISTINCT, ids=lambda op: op.name)
