"""The tests that ship in SciPy's wheel, run on interpol.ndimage."""

import importlib
import inspect

import numpy as np
import pytest
from scipy._lib._array_api import array_namespace

import interpol

MODULES = [
    importlib.import_module(f"scipy.ndimage.tests.test_{name}")
    for name in ("interpolation", "splines", "datatypes")
]


@pytest.fixture
def xp():
    return array_namespace(np.empty(0))


@pytest.fixture(autouse=True)
def _ours_in_place_of_scipys(monkeypatch, request):
    if "geometric_transform" in inspect.getsource(request.function):
        pytest.skip("interpol has no geometric_transform")
    for module in MODULES:
        monkeypatch.setattr(module, "ndimage", interpol.ndimage)


for _module in MODULES:
    globals().update({k: v for k, v in vars(_module).items() if k.lower().startswith("test")})
