from pathlib import Path

from interpol import cli, io


def run(line):
    assert cli.main(line.split()) == 0


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def fails(line, message, capfd):
    before = contents()
    assert cli.main(line.split()) == 1
    (said,) = capfd.readouterr().err.splitlines()
    assert message in said, said
    assert contents() == before


def write_bad_images():
    image = io.read_image("a.nii")
    io.write_image(io.Image(image.data * 0), "flat.nii")
    io.write_image(io.Image(image.data, io.Geometry(image.shape, origin=(900, 0))), "far.nii")
    io.write_image(image, "warped.nii")
    Path("cut.nii").write_bytes(Path("a.nii").read_bytes()[:900])
    Path("link.nii").symlink_to("a.nii")
