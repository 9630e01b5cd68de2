"""What an earlier release wrote with write.py opens whole, and gives the values it gave then."""

import inspect
import re
import zipfile
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import interpol
from interpol import io, ops, registration
from tests.stored import write
from tests.stored.test_schemas import SCHEMAS

FOLDER = Path(__file__).with_name("format1")
FORMAT_1 = 24  # lines of schemas.txt
CLOSE = {"rtol": 1e-5, "atol": 1e-5}
PROGRAMS = {
    "scripted": "scripted.pt",
    "untraceable": "untraceable.pt",
    "traced": "traced.pt",
    "exported": "exported.pt2",
}


def load(name):
    return torch.load(FOLDER / name, weights_only=False)


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_model_gives_its_values(engine, kind):
    stored, path = load("models.pt"), FOLDER / PROGRAMS[kind]
    model = torch.export.load(path).module() if kind == "exported" else torch.jit.load(path)
    assert_close(list(model(*stored["inputs"])), stored["outputs"][kind], **CLOSE)


def test_a_stored_model_has_the_gradients_of_its_source():
    stored, source = torch.jit.load(FOLDER / "scripted.pt"), write.Model()
    source.load_state_dict(stored.state_dict())
    leaves = [t.requires_grad_() for t in load("models.pt")["inputs"]]
    totals = (sum(out.square().sum() for out in model(*leaves)) for model in (stored, source))
    assert_close(*(torch.autograd.grad(total, leaves) for total in totals), rtol=1e-4, atol=1e-4)


def test_the_models_hold_every_operator_of_their_release():
    named = set()
    for file in PROGRAMS.values():
        with zipfile.ZipFile(FOLDER / file) as archive:
            for name in archive.namelist():
                named.update(re.findall(rb"ops\.interpol\.(\w+)", archive.read(name)))
    assert {f"interpol::{name.decode()}" for name in named} == {s.name for s in SCHEMAS[:FORMAT_1]}


def test_pickled_modules_give_their_values():
    stored = load("modules.pt")
    for (module, args), expected in zip(stored["calls"], stored["outputs"], strict=True):
        assert_close(module(*args), expected, **CLOSE, msg=type(module).__name__)
        assert type(module).__name__ in repr(module)


def test_state_dicts_load_into_new_modules():
    stored, states = load("modules.pt"), torch.load(FOLDER / "state_dicts.pt")
    rows = zip(write.modules(), states, stored["calls"], stored["outputs"], strict=True)
    for (module, _), state, (_, args), expected in rows:
        module.load_state_dict(state)
        if state:
            assert_close(module(*args), expected, **CLOSE)


def test_every_public_module_of_ops_is_stored():
    public = {kind for name in ops.__all__ if inspect.isclass(kind := getattr(ops, name))}
    assert public <= {type(module) for module, _ in load("modules.pt")["calls"]}


def test_a_pickled_registration_and_the_other_classes(tmp_path):
    stored, mapped = load("objects.pt"), load("transforms.pt")
    result, image, points = stored["registration"], stored["image"], torch.tensor(write.POINTS)
    assert isinstance(result, registration.Registration)
    assert_close(result.displacement, stored["displacement"], **CLOSE)
    assert_close(result.warp(image).data, stored["warped"], **CLOSE)
    assert_close(result.to_fixed(stored["index"]), stored["to_fixed"], rtol=0, atol=1e-3)
    assert "Registration" in repr(result)
    result.save(tmp_path / "again.h5")
    for transform in stored["transform"], io.read_transform(tmp_path / "again.h5"):
        assert_close(transform.to_moving(points.double()), mapped["deformable.h5"], **CLOSE)
    io.write_image(image, tmp_path / "image.nii")
    assert_close(io.read_image(tmp_path / "image.nii").data, stored["moving"])
    assert [t.tolist() for t in stored["nested"].unbind()] == [[[1, 1]], [[0, 0, 0]]]
    assert [member.name for member in stored["enums"]] == ["dct2", "hist", "cubic"]
    assert str(stored["info"]).startswith("cpu tensors run on torchscript")
    assert isinstance(stored["case"], interpol.testing.Case)


def test_transform_files_give_their_maps():
    for name, expected in load("transforms.pt").items():
        actual = io.read_transform(FOLDER / name).to_moving(torch.tensor(write.POINTS).double())
        assert_close(actual, expected, **CLOSE, msg=name)
