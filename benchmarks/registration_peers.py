"""Runs elastix or ANTs on the images in a folder, and leaves the field and the time there.

Arguments: the peer, the folder, the voxel size and the number of threads. Peers are also looked
for in build/registration-peers, or the folder that INTERPOL_PEERS names, since antspyx pins
older versions of common packages.
"""

import json
import os
import sys
import time
from pathlib import Path


def elastix(fixed, moving, mm, threads):
    """Its default B-spline parameter map, with no affine stage to add to its time."""
    import itk

    images = [itk.image_from_array(array) for array in (fixed, moving)]
    for image in images:
        image.SetSpacing([mm] * 3)
    parameters = itk.ParameterObject.New()
    stage = parameters.GetDefaultParameterMap("bspline")
    stage["WriteResultImage"] = ["false"]
    parameters.AddParameterMap(stage)
    method = itk.ElastixRegistrationMethod.New(*images, parameter_object=parameters)
    start = time.perf_counter()
    method.Update()
    seconds = time.perf_counter() - start
    field = itk.transformix_deformation_field(images[1], method.GetTransformParameterObject())
    return itk.array_from_image(field)[..., ::-1] / mm, seconds


def ants(fixed, moving, mm, threads):
    """Affine, then SyN with correlation."""
    import ants

    images = [ants.from_numpy(array, spacing=(mm,) * 3) for array in (fixed, moving)]
    start = time.perf_counter()
    options = {"syn_metric": "CC", "syn_sampling": 2, "outprefix": "./ants"}
    found = ants.registration(*images, "SyN", **options)
    seconds = time.perf_counter() - start
    path = ants.apply_transforms(*images, found["fwdtransforms"], compose="./whole")
    return ants.image_read(path).numpy() / mm, seconds


def ants_series(path):
    """The wall and CPU seconds of its rigid motion correction, for an array with time first."""
    import ants
    import numpy as np

    frames, spacing = np.load(path).values()
    series = ants.from_numpy(frames.T.copy(), spacing=(*spacing[::-1].tolist(), 1.0))
    wall, cpu = time.perf_counter(), time.process_time()
    ants.motion_correction(series, type_of_transform="Rigid", outprefix="./ants")
    return {"seconds": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def main(name, folder, mm, threads):
    default = Path(__file__).parents[1] / "build" / "registration-peers"
    sys.path.insert(0, str(Path(os.environ.get("INTERPOL_PEERS", default)).absolute()))
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = threads
    os.chdir(folder)
    import numpy as np

    try:
        if name == "ants_series":
            outcome = ants_series("series.npz")
        else:
            run = {"elastix": elastix, "ants": ants}[name]
            displacement, seconds = run(*np.load("images.npy"), float(mm), int(threads))
            np.save("displacement.npy", displacement.astype(np.float32))
            outcome = {"seconds": seconds}
    except ModuleNotFoundError as error:
        outcome = {"missing": error.name}
    Path("outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
