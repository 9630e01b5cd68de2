"""Scripted and exported models name our operators, so these may only gain arguments with defaults.

A new operator adds its line to schemas.txt. No line there ever changes.
"""

from pathlib import Path

import pytest
import torch

import interpol  # noqa: F401  Importing it must register them all.

LINES = Path(__file__).with_name("schemas.txt").read_text().splitlines()
SCHEMAS = [torch._C.parse_schema(line) for line in LINES]


@pytest.mark.parametrize("stored", SCHEMAS, ids=lambda schema: schema.name)
def test_a_stored_call_still_binds(stored):
    current = getattr(torch.ops.interpol, stored.name.split("::")[1]).default._schema
    assert current.is_backward_compatible_with(stored)


def test_every_operator_is_listed():
    names = {name for name in torch._C._dispatch_get_all_op_names() if "interpol::" in name}
    assert names == {schema.name for schema in SCHEMAS}
