import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from interpol import io
from tests.cli.helpers import fails, run


def test_transforms_chain_in_order():
    io.write_transform(io.Transform([[2, 0, 0], [0, 2, 0]]), "double.tfm")
    Path("a.csv").write_text("1,1\n")
    run("points a.csv -t shift.tfm -t double.tfm -o b.csv --invert")
    assert Path("b.csv").read_text() == "5,-2\n"
    run("points a.csv -t shift.tfm -o b.csv --invert --ras")
    assert Path("b.csv").read_text() == "-0.5,3\n"


def moved(text, options="", name="a.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    run(f"points {name} -o b{Path(name).suffix} -t shift.tfm {options}")
    return Path(f"b{Path(name).suffix}").read_bytes().decode(encoding)


# The shift takes (x, y) to (x - 1.5, y + 2).
@pytest.mark.parametrize(
    ("layout", "before", "after"),
    [
        ("x,y\n{},{}\n", "2.5 3", "1 5"),
        ("\ufeffX;Y;id\r\n\r\n{};{};007\r\n;;\r\n", "2,75 3", "1,25 5"),
        ('Study 12, day 3\n\nid,y,x (mm),n\n1,{1},{0},"é, b"\n', "2.5 3", "1 5"),
        ("Points in x, y\nx,y\r{},{}", "2.5 3", "1 5"),
        ("x,y\n{},{}\n", '"2,75" 3', '"1,25" 5'),
        ("x,y\n{},{}\n", '2 "3,5"', '"0,5" "5,5"'),
        ("tip\t{}\t{}\n", "2.5 -3e0", "1 -1"),
        ("My points\n{};{}\n", "2,75 3,5", "1,25 5,5"),
        ("  {}  {} \n", "2.5 \u22123", "1 -1"),
        ("# x y r\n{} {} 4\n", "1 2", "-0.5 4"),
        ("# columns: x y r\n{},{},4\n", "1 2", "-0.5 4"),
        ("# x y\n7 {} {}\n", "1 2", "-0.5 4"),
        ("# x y\n{},{}\n# The end\n", "1 2", "-0.5 4"),
        ("# x (mm) y (mm)\n{}\t{}\n", "1 2", "-0.5 4"),
        ('"x" "y"\n"1" {} {}\n', "1 2", "-0.5 4"),
        ("name;x;y;weight\nA;{};{};0,5\n", "1 2", "-0,5 4"),
        ('id, x, y, n\n"007", {}, {}, "=1+1"\n', "1 2", "-0.5 4"),
        ('"n","x","y"\n"a ""b""\nc","{}","{}"\n', "1 2", "-0.5 4"),
        ("n|pos_y|x error|x\n#1|{1}|9|{0}\n", "1 2", "-0.5 4"),
        ("x (cm),y (cm)\n{},{}\n", "1 2", "0.85 2.2"),
        ("Position X [µm],Position Y [µm]\n{},{}\n", "1 2", "-1499 2002"),
        ("x in mm,y in mm\n{},{}\n", "1 2", "-0.5 4"),
        ("n,x,y\n,cm,cm\nA,{},{}\n", "1 2", "0.85 2.2"),
        ("# Units: m\n{} {}\n", "1 2", "0.9985 2.002"),
        ("x,y,unit\n{},{},cm\n", "1 2", "0.85 2.2"),
        ("# Landmarks in RAS (cm)\n{} {}\n", "1 2", "1.15 1.8"),
        ("# Pixel size in um\nx,y,x_px,y_px\n{},{},7,8\n", "1 2", "-0.5 4"),
        ("{} {}\n", "2,5 3,5", "1 5,5"),
        ("x_ras,y_ras\n{},{}\n", "1 2", "2.5 0"),
        ("label,r,a,s\nA,{},{},3\n", "1 2", "2.5 0"),
        ("Left,Anterior\n{},{}\n", "1 2", "-0.5 0"),
        ("point\n1\n{} {}\n", "1 2", "-0.5 4"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_only_the_coordinates_change(layout, before, after, encoding):
    layout = layout.lstrip("\ufeff") if encoding == "utf-16" else layout
    assert moved(layout.format(*before.split()), encoding=encoding) == layout.format(*after.split())


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("cp1252", "Zoë\u2026"), ("cp1251", "\u0436дщ"), ("cp932", "鼻の表"), ("gbk", "鼻尖")],
)
def test_labels_in_a_code_page(encoding, label):
    assert moved(f"n,x,y\n{label},2,3\n", encoding=encoding) == f"n,x,y\n{label},0.5,5\n"


@pytest.fixture
def shift():
    """Takes (x, y, z) to (x - 10, y - 20, z - 30)."""
    io.write_transform(io.Transform(np.column_stack([np.eye(3), [10, 20, 30]])), "shift.tfm")


FCSV = """# Markups fiducial file version = 5.4
{}# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID
1,{},0,0,0,1,1,1,0,"F, 1",,,2,0
2,0,0,0,0,0,0,1,1,1,0,not placed,,,0,0
"""


@pytest.mark.usefixtures("shift")
@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        ("RAS", "11,22,-27"),
        ("0", "11,22,-27"),
        ("", "11,22,-27"),
        ("LPS", "-9,-18,-27"),
        ("1", "-9,-18,-27"),
    ],
)
def test_slicers_fcsv(frame, expected, capfd):
    line = frame and f"# CoordinateSystem = {frame}\n"
    assert moved(FCSV.format(line, "1,2,3"), name="a.fcsv") == FCSV.format(line, expected)
    if frame in ("LPS", "1"):
        capfd.readouterr()
        fails("points a.fcsv -t shift.tfm -o b.fcsv --ras", "states another frame", capfd)
    else:
        assert moved(FCSV.format(line, "1,2,3"), "--ras", "a.fcsv") == FCSV.format(line, expected)


@pytest.mark.usefixtures("shift")
def test_slicers_table_and_a_resaved_fcsv():
    head, _, body = FCSV.format("", "{}").partition("\n1,")
    resaved = head + f"\n1,{body}".replace(",", ";").replace("0\n2", "0.0\n2")
    assert moved(resaved.format("1,5;2;3"), name="a.fcsv") == resaved.format("11,5;22;-27")
    table = (
        "label,l,p,s,defined,selected,visible,locked,description\nA,{},1,1,1,0,\nB,,,,0,1,1,0,\n"
    )
    assert moved(table.format("1,2,3")) == table.format("-9,-18,-27")
    assert_allclose(io.read_landmarks("a.csv").points, [[1, 2, 3], [np.nan] * 3])


def markups(first, second, kind="Line", **length):
    missing = {"label": "é", "position": "", "positionStatus": "missing"}
    ras = {
        "coordinateSystem": "RAS",
        "coordinateUnits": "um",
        "measurements": [{"name": "length", **length}],
    }
    return {
        "markups": [
            {"type": "Fiducial", "controlPoints": [{"label": "007", "position": first}, missing]},
            {"type": kind, **ras, "controlPoints": [{"position": second}]},
        ]
    }


@pytest.mark.usefixtures("shift")
def test_slicers_json(capfd):
    text = moved(json.dumps(markups([1, 2, 3], [1, 2, 3], value=4)), name="a.mrk.json")
    assert json.loads(text) == markups([-9, -18, -27], [10001, 20002, -29997])
    fails("points a.mrk.json -t shift.tfm -o b.csv", "must end in .json", capfd)
    for document, message in (
        (markups([1, 2, 3], [1, 2, 3], "ROI"), "type ROI is not a list of points"),
        (markups([1, 2, None], [1, 2, 3]), "must be 3 numbers"),
        ({"points": []}, "found no landmarks"),
    ):
        Path("a.json").write_text(json.dumps(document))
        fails("points a.json -t shift.tfm -o b.json", message, capfd)


@pytest.mark.parametrize(
    "layout",
    [
        "index\n1\n{} {}\n",
        "x (voxel),y (voxel)\n{},{}\n",
        "x_px,y_px\n{},{}\n",
        "i,j\n{},{}\n",
        "row,col\n{1},{0}\n",
        "index,axis-0,axis-1\n0,{1},{0}\n",
    ],
)
def test_voxel_indices(layout, capfd):
    for name, spacing in ("m.nii", (4, 2)), ("f.nii", (2, 0.5)):
        io.write_image(io.Image(np.zeros((3, 3)), io.Geometry((3, 3), spacing, (1, 0))), name)
    # Index (3, 1) of the moving image is at (7, 4), which goes to (5.5, 6).
    images = "--moving m.nii --fixed f.nii"
    assert moved(layout.format(3, 1), images) == layout.format(9, 3)
    assert moved(layout.format(9, 3), f"{images} --invert") == layout.format(3, 1)
    fails("points a.csv -t shift.tfm -o b.csv", "give it with --moving", capfd)
    fails("points a.csv -t shift.tfm -o b.csv --moving m.nii", "output with --fixed", capfd)


def test_a_header_below_many_comments():
    assert moved("# note\n" * 300 + "y,x\n1,2\n").endswith("y,x\n3,0.5\n")


def test_transformixs_output():
    text = "Point\t0\t; InputPoint = [ 9 9 ]\t; OutputPoint = [ 1.5 2.0 ]\t; Deformation = [ ]\n"
    assert moved(text, name="a.txt") == "point\n1\n0 4\n"


def test_columns_with_other_names(capfd):
    assert moved("u (cm),v (cm)\n1,2\n") == "u (cm),v (cm)\n0.85,2.2\n"
    assert "taking the columns u (cm), v (cm) to be x, y" in capfd.readouterr().err


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe():
    os.mkfifo("pipe")
    text = "".join(f"{i}.50000,1.00000\n" for i in range(2, 10002))
    (writer := threading.Thread(target=Path("pipe").write_text, args=[text])).start()
    run("points pipe -t shift.tfm -o b.csv")
    writer.join()
    assert Path("b.csv").read_text() == "".join(f"{i},3\n" for i in range(1, 10001))


def test_a_file_over_the_size_limit(capfd):
    Path("a.csv").write_text("1,2\n" * 1000)
    fails("points a.csv -t shift.tfm -o b.csv --max-size 1k", "a.csv: it would take", capfd)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,5,2,5\n", "decimal commas need semicolons"),
        ("x,y\n1,2\n\n3,oops\n", "line 4: y must be a number, got 'oops'"),
        ("x,y\n1\n", "line 2: y must be a number"),
        ("x,y\n1,2\n#DIV/0!,3\n", "line 3: x must be a number"),
        ("x,y\n1e999,2\n", "must be a number"),
        ("1,2,3\n", "name the columns x, y"),
        ("# x y\n0.5 1 2\n", "has 3 columns, not 2"),
        ("# y x\nA,1,2\n", "line 1: the header does not fit"),
        ("x,y,x_mm,y_mm\n1,2,3,4\n", "one column each"),
        ("1,?\n2,3\n", "line 1"),
        ("x;y\n1.000,5;2\n", "must be a number"),
        ("x;y\n1.5;2,5\n", "mix decimal"),
        ("x;y\n1.250;20\n", "1.250 may be thousands"),
        ("n x y\nmy tip 1 2\n", "needs quotes"),
        ("n,x,y\nA,1,2\nTotal,1,2\n", "is a total"),
        ("x (furlong),y (furlong)\n1,2\n", "'furlong' is not a known unit"),
        ("x (px),y (mm)\n1,2\n", "mixes voxels and positions"),
        ("x,y,unit\n1,2,mm\n1,2,cm\n", "contradicts itself"),
        ("fixed_x,fixed_y,moving_x,moving_y\n1,2,3,4\n", "one column each of x, y"),
        ("point\n3\n1 2\n", "announces 3 points, and has 1"),
        ("1\n1 2\n", "put 'point' or 'index'"),
        ("x,y\n", "no landmarks"),
        ("\0\1", "not a text file"),
        ("", "empty"),
    ],
)
def test_bad_landmark_files(text, message, capfd):
    Path("a.csv").write_text(text)
    fails("points a.csv -t shift.tfm -o b.csv", message, capfd)
