import pytest
from numpy.testing import assert_allclose

from interpol import io
from tests.cli.helpers import fails, run, write_bad_images


def test_resample():
    run("resample a.nii -o b.nii --spacing 0.5 2")
    assert io.read_geometry("b.nii") == io.Geometry((10, 48), (2, 0.5), (-0.25, 0.5))
    run("resample a.nii -o c.nii --size 72 60 --interpolation cubic")
    run("resample c.nii -o d.nii -r a.nii --no-antialias")
    assert_allclose(io.read_image("d.nii").data, io.read_image("a.nii").data, atol=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info a.nii --max-size 1k", "over the size limit"),
        ("resample a.nii -o b.nii --spacing 1e-5", "over the size limit"),
        ("resample a.nii -o b.nii --spacing 0", "positive"),
        ("resample a.nii -o b.nii --size 3 3 3", "must have 2 sizes"),
    ],
)
def test_bad_input_gives_one_line(line, message, capfd):
    write_bad_images()
    fails(line, message, capfd)
