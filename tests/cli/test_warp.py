import pytest

from tests.cli.helpers import fails, write_bad_images


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("warp a.nii -t shift.tfm -o link.nii", "would overwrite the input"),
        ("warp a.nii -t shift.tfm -r far.nii -o b.nii", "no overlap"),
        ("warp a.nii -t flat.nii -o b.nii", "not a displacement field"),
        ("warp a.nii -t shift.tfm -o b.png", "cannot hold float32"),
        ("warp a.nii -t shift.tfm -o b.nii --labels", "whole numbers"),
    ],
)
def test_bad_input_gives_one_line(line, message, capfd):
    write_bad_images()
    fails(line, message, capfd)
