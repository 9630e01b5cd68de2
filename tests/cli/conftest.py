import pytest

from interpol import io
from tests.registration.scenes import texture


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, beside a small image and a shift."""
    for module in "SimpleITK", "nibabel", "matplotlib", "tqdm":
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    io.write_transform(io.Transform([[1, 0, 1.5], [0, 1, -2]]), "shift.tfm")
    io.write_image(io.Image(texture(20, 24)), "a.nii")
