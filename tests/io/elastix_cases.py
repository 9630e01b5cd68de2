"""Small parameter files of elastix, and where transformix takes some points through them.

`python -m tests.io.elastix_cases` asks transformix again, and needs `pip install itk-elastix`.
"""

import json
import re
import tempfile
from pathlib import Path

import numpy as np

ANSWERS = Path(__file__).with_name("transformix.json")
_TURNS = {2: [0.8, 0.6, -0.6, 0.8], 3: [0.8, 0.6, 0, -0.36, 0.48, 0.8, 0.48, -0.64, 0.6]}


def wave(count, size):
    """Irregular numbers that are the same on every machine."""
    return (size * np.sin(np.arange(1, count + 1) ** 2)).round(4).tolist()


def points(ndim):
    """Within the control grids and beyond them."""
    return np.reshape(wave(12 * ndim, 11), (-1, ndim))


def stage(kind, ndim, parameters, **keys):
    return {
        "Transform": f"{kind}Transform",
        "NumberOfParameters": len(parameters),
        "TransformParameters": parameters,
        "HowToCombineTransforms": "Compose",
        "FixedImageDimension": ndim,
        "MovingImageDimension": ndim,
        "Size": [9, 8, 7][:ndim],
        "Index": [0] * ndim,
        "Spacing": [1.5, 2, 2.5][:ndim],
        "Origin": [-4, -9, -6][:ndim],
        "Direction": _TURNS[ndim],
        "UseDirectionCosines": "true",
        "CenterOfRotationPoint": [3, -2, 5][:ndim],
        "ResampleInterpolator": "FinalBSplineInterpolator",
        "Resampler": "DefaultResampler",
    } | keys


def spline(ndim, order=3, kind="BSpline", **keys):
    size, spacing = np.array([7, 6, 8][:ndim]), np.array([5.5, 6, 4.5][:ndim])
    origin = -np.reshape(_TURNS[ndim], (ndim, ndim)).T @ (spacing * (size - 1) / 2)
    grid = {
        "GridSize": size.tolist(),
        "GridIndex": [0] * ndim,
        "GridSpacing": spacing.tolist(),
        "GridOrigin": origin.round(3).tolist(),
        "GridDirection": _TURNS[ndim],
        "BSplineTransformSplineOrder": order,
    }
    return stage(kind, ndim, wave(ndim * size.prod(), 1), **grid | keys)


def _cases(n):
    shift, angles = [2, -1.5, 0.5][:n], [0.2, -0.1, 0.3][: 2 * n - 3]
    matrix = (np.eye(n).ravel() + wave(n * n, 0.15)).round(4).tolist()
    affine, euler = stage("Affine", n, matrix + shift), stage("Euler", n, angles + shift)
    similar = [1.1, *angles, *shift] if n == 2 else [*angles, *shift, 1.1]
    add = {"HowToCombineTransforms": "Add"}
    return {
        "translation": [stage("Translation", n, shift)],
        "euler": [euler],
        "euler-zyx": [euler | {"ComputeZYX": "true"}],
        "similarity": [stage("Similarity", n, similar)],
        "affine": [affine],
        **{f"spline-{order}": [spline(n, order)] for order in (1, 2, 3)},
        "recursive-spline": [spline(n, kind="RecursiveBSpline")],
        "chain": [euler, affine, spline(n)],
        "two-splines": [affine, spline(n, 2), euler, spline(n)],
        "added-linear": [euler, affine | add],
        "added-spline": [affine, spline(n) | add],
        "added-to-spline": [spline(n), affine | add],
    }


CASES = {f"{name}-{n}d": stages for n in (2, 3) for name, stages in _cases(n).items()}


def write(stages, folder):
    """Returns the last file of the chain."""
    initial = "NoInitialTransform"
    for i, keys in enumerate(stages):
        path = folder / f"TransformParameters.{i}.txt"
        keys = {"InitialTransformParametersFileName": initial} | keys
        lines = ["// Written by a test"]
        for key, value in keys.items():
            words = map(json.dumps, value if isinstance(value, list) else [value])
            lines.append(f"({key} {' '.join(words)})")
        path.write_text("\n".join(lines) + "\n")
        initial = str(path)
    return path


def transformix(stages):
    import itk

    ndim = stages[0]["FixedImageDimension"]
    given, image = points(ndim), itk.image_from_array(np.zeros([4] * ndim, np.float32))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(folder / "in.txt", given, "%g", header=f"point\n{len(given)}", comments="")
        run = itk.TransformixFilter.New(image, output_directory=name)
        run.SetTransformParameterFileName(str(write(stages, folder)))
        run.SetFixedPointSetFileName(str(folder / "in.txt"))
        run.UpdateLargestPossibleRegion()
        found = re.findall(r"OutputPoint = \[(.*?)\]", (folder / "outputpoints.txt").read_text())
    return [list(map(float, text.split())) for text in found]


if __name__ == "__main__":
    rows = (f'"{name}": {transformix(stages)}' for name, stages in CASES.items())
    ANSWERS.write_text("{\n" + ",\n".join(rows) + "\n}\n")
