"""Runs the examples of each page, and checks its links."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import torch

import interpol
from interpol import io
from interpol.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    """In order, and in one namespace."""
    monkeypatch.chdir(tmp_path)
    if page.name == "detection.md":  # It patches these, for good.
        models = pytest.importorskip("torchvision.models.detection")
        for module, name in (
            ("rpn", "box_ops"),
            ("roi_heads", "box_ops"),
            ("roi_heads", "roi_align"),
        ):
            owner = getattr(models, module)
            monkeypatch.setattr(owner, name, getattr(owner, name))
    namespace = {"__name__": "__main__"}
    for i, block in enumerate(BLOCK.findall(page.read_text())):
        # TorchScript reads a function's source from its file.
        file = tmp_path / f"block{i}.py"
        file.write_text(block)
        exec(compile(block, file, "exec"), namespace)


@pytest.mark.parametrize("name", ["cli.md", "tiled.md"])
def test_commands(name, tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    monkeypatch.chdir(tmp_path)
    volume = interpol.resize(torch.rand(4, 4, 4), shape=[12, 12, 12], interpolation=3)
    geometry = io.Geometry(volume.shape, 2)
    for file in "fixed.nii.gz", "moving.nrrd", "scan.nii.gz", "fixed-thumbnail.nrrd":
        io.write_image(io.Image(volume, geometry), file)
    io.write_image(io.Image((volume > 0.5).short(), geometry), "atlas.nii.gz")
    io.write_transform(io.Transform(torch.eye(4)), "found-on-thumbnails.h5")
    zarr.create_array("stack.zarr", data=volume.numpy(), attributes={"spacing": [2, 2, 2]})
    Path("landmarks.csv").write_text("x,y,z\n8,10,12\n")

    text = (ROOT / "docs" / name).read_text().replace("\\\n", " ")
    commands = [shlex.split(line) for line in re.findall(r"^interpol (.*)", text, re.MULTILINE)]
    assert commands
    for command in commands:
        assert main(command) == 0, command
        assert "-o" not in command or Path(command[command.index("-o") + 1]).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run `make reference`"
