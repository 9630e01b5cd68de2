from pathlib import Path

import pytest

from interpol import io
from tests.cli.helpers import fails, run


def test_transforms_chain_in_order():
    io.write_transform(io.Transform([[2, 0, 0], [0, 2, 0]]), "double.tfm")
    Path("a.csv").write_text("1,1\n")
    run("points a.csv -t shift.tfm -t double.tfm -o b.csv --invert")
    assert Path("b.csv").read_text() == "5,-2\n"
    run("points a.csv -t shift.tfm -o b.csv --invert --ras")
    assert Path("b.csv").read_text() == "-0.5,3\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n2.5,3\n", "x,y\n1,5\n"),
        ("\ufeffX;Y;id\r\n\r\n2,75;3;007\r\n;;\r\n", "\ufeffX;Y;id\n1,25;5;007\n"),
        (
            'Study 12, day 3\n\nid,y,x (mm),n\n1,3,2.5,"é, b"\n',
            'Study 12, day 3\nid,y,x (mm),n\n1,5,1,"é, b"\n',
        ),
        ('x,y\n"2,75",3\n', 'x,y\n"1,25",5\n'),
        ("tip\t2.5\t-3e0\n", "tip\t1\t-1\n"),
        ("My points\n2,75;3,5\n", "My points\n1,25;5,5\n"),
        ("2.5  3\n", "1 5\n"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_landmark_files(text, expected, encoding):
    if encoding == "utf-16":
        text, expected = text.lstrip("\ufeff"), expected.lstrip("\ufeff")
    Path("a.csv").write_bytes(text.encode(encoding))
    run("points a.csv -t shift.tfm -o b.csv")
    assert Path("b.csv").read_bytes().decode(encoding) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,5,2,5\n", "decimal commas need semicolons"),
        ("x,y\n1,2\n\n3,oops\n", "line 4: y must be a number, got 'oops'"),
        ("x,y\n1\n", "line 2: y must be a number"),
        ("1,2,3\n", "name the columns x, y"),
        ("1,?\n2,3\n", "line 1"),
        ("x;y\n1.000,5;2\n", "must be a number"),
        ("x;y\n1.5;2,5\n", "mix decimal"),
        ("x,y\n", "no landmarks"),
        ("\0\1", "not a text file"),
        ("", "empty"),
    ],
)
def test_bad_landmark_files(text, message, capfd):
    Path("a.csv").write_text(text)
    fails("points a.csv -t shift.tfm -o b.csv", message, capfd)
