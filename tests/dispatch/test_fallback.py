"""On a torch that lacks a private name, a transform is right or raises. It is never wrong."""

import json
import re
import subprocess
import sys
from pathlib import Path

import interpol
from interpol._dispatch import internals

# The binding is chosen at import, so this needs a process of its own.
SCRIPT = """
import json, torch, torch._functorch.utils as utils

kept = utils.enable_single_level_autograd_function
del utils.enable_single_level_autograd_function
import interpol
utils.enable_single_level_autograd_function = kept

from interpol._dispatch import internals
from tests.dispatch import transforms
from tests.dispatch.table import PULL_AND_PUSH

assert type(internals.binding) is internals.PublicBinding

def compiled(f, inputs):
    f = f if f is op.reference else torch.compile(f, fullgraph=True, backend="aot_eager")
    return transforms.backward(f, inputs)

def traced(f, inputs):
    f = f if f is op.reference else torch.jit.trace(f, inputs)
    return transforms.three_backwards(f, inputs)

torch.manual_seed(0)
refused = {}
for op in PULL_AND_PUSH:
    for transform in [*transforms.ALL, traced, compiled]:
        inputs = op.inputs()
        try:
            actual = transform(op.call, inputs)
        except RuntimeError as error:
            refused[transform.__name__] = str(error)
        else:
            transforms.assert_same(actual, transform(op.reference, inputs))
print(json.dumps(refused))
"""


def test_this_torch_has_the_private_names():
    assert type(internals.binding) is internals.PrivateBinding


def test_the_fallback_is_right_or_says_why_not():
    root = Path(__file__).parents[2]
    run = subprocess.run([sys.executable, "-c", SCRIPT], cwd=root, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    refused = json.loads(run.stdout)
    assert "grad" in refused
    working = {"backward", "three_backwards", "checkpointed", "duals", "vmap", "traced", "compiled"}
    assert not working & set(refused), refused
    assert all("upgrade interpol" in message for message in refused.values()), refused


def test_private_names_stay_in_one_module():
    private = re.compile(r"\b(torch|fw)(\.\w+)*\._(?!_)|from torch\S* import _")
    files = Path(interpol.__file__).parent.rglob("*.py")
    users = {path.name for path in files if private.search(path.read_text())}
    assert users == {"internals.py", "driver.py"}  # The back ends lie below internals.py.
