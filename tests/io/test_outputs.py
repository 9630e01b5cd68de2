import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import interpol
from interpol import cli, io
from interpol.io import _files
from interpol.io._formats import nifti
from tests.registration.scenes import texture

pytest.importorskip("SimpleITK")
pytest.importorskip("nibabel")
resource = pytest.importorskip("resource")
pytestmark = pytest.mark.usefixtures("here")

PICTURE = io.Image((texture(200, 200) * 255).byte())


@pytest.mark.parametrize(
    ("name", "data", "axes", "message"),
    [
        ("a.xyz", torch.zeros(2, 2), None, "must end in"),
        ("no/a.nii", torch.zeros(2, 2), None, "does not exist"),
        ("a.png", torch.zeros(2, 2).short(), None, "cannot hold int16; use .nii.gz"),
        ("a.png", torch.zeros(2, 2, 2).byte(), None, "cannot hold a volume"),
        ("a.png", torch.zeros(3, 2, 2).byte(), ["time"], "cannot hold a time series"),
        ("a.jpg", torch.zeros(4, 2, 2).byte(), ["colour"], "cannot hold transparency; use .png"),
        ("a.tif", torch.zeros(2, 2).long(), None, "cannot hold int64; use .nii.gz or .nrrd$"),
        ("a.nii", torch.zeros(2, 2).cfloat(), None, "complex"),
    ],
)
def test_what_cannot_be_written(name, data, axes, message):
    with pytest.raises((ValueError, OSError), match=message):
        io.write_image(io.Image(data, axes=axes), name)
    assert not os.listdir()


@pytest.mark.parametrize("kind", [".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".png", ".jpg"])
def test_a_full_disk_leaves_the_old_file(kind):
    Path("a" + kind).write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=f"a{kind}: cannot write"):  # noqa: PT012
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
            io.write_image(PICTURE, "a" + kind)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_written_through_and_the_mode_is_kept(link):
    os.mkdir("store")
    Path("store/b").touch(0o600)
    link("store/b", "a.png")
    io.write_image(PICTURE, "a.png")
    assert os.path.samefile("a.png", "store/b")
    assert torch.equal(io.read_image("store/b").data, PICTURE.data)
    assert stat.S_IMODE(os.stat("store/b").st_mode) == 0o600
    assert os.listdir("store") == ["b"]


def test_a_link_to_a_file_that_is_yet_to_be():
    os.symlink("b.png", "a.png")
    io.write_image(PICTURE, "a.png")
    assert Path("a.png").is_symlink()
    assert io.read_image("b.png").shape == PICTURE.shape


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_while_the_command_writes(number, monkeypatch, capfd):
    def write(image, path):
        path.write_text("half")
        signal.raise_signal(number)

    io.write_image(PICTURE, "a.png")
    monkeypatch.setattr(nifti, "write", write)
    assert cli.main(["resample", "a.png", "--spacing", "2", "-o", "b.nii"]) == 128 + number
    assert capfd.readouterr() == ("", "interpol: error: interrupted\n")
    assert os.listdir() == ["a.png"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def python(*arguments):
    """The working folder comes first on the path, so a module there hides an installed one."""
    path = os.pathsep.join([os.getcwd(), str(Path(interpol.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        [sys.executable, *arguments],
        env=environment,
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_sigterm_while_a_program_writes():
    """The module is run alone, which saves the import of torch."""
    code = """
import signal
import runpy
import sys
with runpy.run_path(sys.argv[1])["whole"]("a.nii") as partial:
    partial.write_text("half")
    signal.raise_signal(signal.SIGTERM)
"""
    assert python("-c", code, _files.__file__).returncode == -signal.SIGTERM
    assert not os.listdir()


@pytest.mark.parametrize("start", ["-m interpol.cli", "bin/interpol", "bin/other"])
def test_ctrl_c_while_the_command_starts(start):
    Path("torch.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    os.mkdir("bin")
    for name in "interpol", "other":
        Path("bin", name).write_text("from interpol.cli import main")
    result = python(*start.split(), "info", "a.nii")
    if start == "bin/other":
        assert result.stderr.endswith("KeyboardInterrupt\n")
    else:
        assert (result.returncode, result.stderr) == (130, "interpol: error: interrupted\n")
