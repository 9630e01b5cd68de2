import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from interpol import io

pydicom = pytest.importorskip("pydicom")
imagecodecs = pytest.importorskip("imagecodecs")
pytestmark = pytest.mark.usefixtures("here")

uid = pydicom.uid
VALUES = np.random.default_rng(0).integers(0, 4096, (41, 16, 20), np.uint16)


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def save(name, pixels, kind=uid.CTImageStorage, **elements):
    dataset = item(SOPClassUID=kind, SOPInstanceUID=uid.generate_uid(), SeriesInstanceUID="1.2.3")
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    dataset.update(elements)
    dataset.save_as(name, enforce_file_format=True)
    return dataset


def save_slice(name, index, position, **elements):
    place = {"ImageOrientationPatient": [0, 1, 0, -1, 0, 0], "PixelSpacing": [0.75, 0.5]}
    place["ImagePositionPatient"] = np.round(position, 4).tolist()
    save(name, VALUES[index], Modality="CT", **place | elements)


def save_series(depths, prefix="", **elements):
    """File names run against the slices' order."""
    for k, z in enumerate(depths):
        save_slice(f"{prefix}{99 - k}.dcm", k, (1, 2, z), **elements)


@pytest.mark.parametrize("step", [(0, 0, 2.5), (0, 0.5, 2.5)], ids=["upright", "tilted"])
def test_a_series(step):
    os.mkdir("Schädel")
    for k in range(5):
        save_slice(f"Schädel/IM{9 - k}", k, np.add((1, 2, 3), np.multiply(k, step)))
    image = io.read_image("Schädel")
    assert_array_equal(image.data.numpy(), VALUES[:5], strict=True)
    expected = np.add((1 - 3 * 0.75, 2 + 4 * 0.5, 3), np.multiply(2, step))
    assert_allclose(image.geometry.to_physical([2, 3, 4]), expected)


@pytest.mark.parametrize("gaps", [[2] * 20 + [2.4] * 20, [2] * 20 + [2.05] * 20, [2, 4, 2]])
def test_positions_off_an_even_grid_are_refused(gaps):
    save_series(np.cumsum([0, *gaps]))
    with pytest.raises(ValueError, match=f"unevenly spaced, 2 to {max(gaps)} mm apart"):
        io.read_image(".")


def test_rounded_positions_are_even_enough():
    save_series(depths := np.round(np.arange(9) * 0.625, 1))
    assert_allclose(
        io.read_geometry(".").to_physical(np.outer(range(9), [1, 0, 0]))[:, 2], depths, atol=0.06
    )


def test_each_frame_of_an_enhanced_file_has_its_own_place_and_scale():
    depths = [0, 4, 2, 6]
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[0.75, 0.5])],
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[1, 2, z])],
            PixelValueTransformationSequence=[item(RescaleSlope=z + 0.5, RescaleIntercept=-z)],
        )
        for z in depths
    ]
    groups = {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
    save("a.dcm", VALUES[:4], uid.EnhancedCTImageStorage, **groups)
    image = io.read_image("a.dcm")
    assert image.geometry == io.Geometry((4, 16, 20), (2, 0.75, 0.5), (1, 2, 0))
    assert_array_equal(
        image.data, [VALUES[depths.index(z)] * (z + 0.5) - z for z in sorted(depths)]
    )
    frames[1].PixelMeasuresSequence = [item(PixelSpacing=[1, 1])]
    save("a.dcm", VALUES[:4], uid.EnhancedCTImageStorage, **groups)
    with pytest.raises(ValueError, match="differ in size or orientation"):
        io.read_image("a.dcm")


def test_hounsfield_units_stay_integers():
    save_series([0, 1], RescaleSlope=1, RescaleIntercept=-1024)
    assert_array_equal(io.read_image(".").data.numpy(), VALUES[:2].astype("i2") - 1024, strict=True)


@pytest.mark.parametrize("offsets", [[0, -3, -6], [10, 7, 4]], ids=["relative", "absolute"])
def test_a_dose_is_scaled_and_placed(offsets):
    place = {"ImagePositionPatient": [1, 2, 10], "GridFrameOffsetVector": offsets}
    save("a.dcm", VALUES[:3], uid.RTDoseStorage, DoseGridScaling=1e-3, PixelSpacing=[2, 2], **place)
    image = io.read_image("a.dcm")
    assert_allclose(image.data, VALUES[2::-1] * 1e-3, 1e-6)
    assert image.geometry == io.Geometry((3, 16, 20), (3, 2, 2), (1, 2, 4))


def test_repeated_positions_are_time_points_and_echoes():
    for k, (time, echo, z) in enumerate(np.ndindex(3, 2, 4)):
        facts = {"TemporalPositionIdentifier": time + 1, "EchoTime": [9, 10][echo]}
        save_slice(
            f"{99 - k}.dcm", k, (0, 0, z), ScanningSequence="EP", RepetitionTime=2500, **facts
        )
    image = io.read_image(".")
    assert (image.axes, image.time_step) == (("time", "channel"), 2.5)
    assert_array_equal(image.data, VALUES[:24].reshape(3, 2, 4, 16, 20))
    os.remove("90.dcm")
    with pytest.raises(ValueError, match="missing or repeated"):
        io.read_image(".")


def test_a_cine_is_time():
    save("a.dcm", VALUES[:3], uid.XRayAngiographicImageStorage, FrameTime=40)
    image = io.read_image("a.dcm")
    assert (image.axes, image.time_step, image.shape) == (("time",), 0.04, (1, 16, 20))


def test_a_mosaic_is_refused_by_name():
    save("a.dcm", VALUES[0], uid.MRImageStorage, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])
    with pytest.raises(ValueError, match="Siemens mosaic"):
        io.read_image(".")


def test_what_else_a_folder_holds():
    save_series([0, 1, 2])
    save("report.dcm", None, uid.BasicTextSRStorage, SeriesInstanceUID="1.9")
    save("plan.dcm", None, uid.RTPlanStorage, SeriesInstanceUID="1.8")
    shutil.copy("98.dcm", "98 copy.dcm")
    for name in "README.txt", "._98.dcm":
        Path(name).write_text("Not an image")
    assert_array_equal(io.read_image(".").data, VALUES[:3])
    with pytest.raises(ValueError, match="no image, but RT Plan"):
        io.read_image("plan.dcm")
    save("scout.dcm", VALUES[0, :5], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    with pytest.warns(UserWarning, match="1 localizer"):
        assert io.read_geometry(".").shape[0] == 3


def test_several_series_and_none():
    with pytest.raises(ValueError, match="no DICOM series"):
        io.read_image(".")
    save_series([0, 1, 2])
    save_series([0, 1], "b", SeriesInstanceUID="1.2.4")
    with pytest.raises(ValueError, match=r"choose one .* 1\.2\.3 \(3 CT\), 1\.2\.4 \(2 CT\)"):
        io.read_image(".")
    assert io.read_image(".", "1.2.4").shape[0] == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_last_slice_that_is_cut_anywhere():
    save_series([0, 1, 2])
    for size in range(os.path.getsize("97.dcm") - 1, -1, -13):
        os.truncate("97.dcm", size)
        with pytest.raises(ValueError, match=r"97\.dcm: .*truncated"):
            io.read_image(".")


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("syntax", "codec", "options"),
    [
        (uid.JPEGLosslessSV1, "jpeg8", {"lossless": True, "bitspersample": 16}),
        (uid.JPEGLossless, "jpeg8", {"lossless": True, "bitspersample": 16, "predictor": 6}),
        (uid.JPEGLSLossless, "jpegls", {}),
        (uid.JPEG2000Lossless, "jpeg2k", {"codecformat": "j2k", "reversible": True}),
        (uid.HTJ2KLossless, "htj2k", {"reversible": True}),
    ],
)
def test_lossless_compression(syntax, codec, options, signed):
    values = VALUES[:2].astype("i2") - 2048 if signed else VALUES[:2]
    dataset = save("a.dcm", values)
    stored = values if "2k" in codec else values.view("u2")
    frames = [bytes(getattr(imagecodecs, f"{codec}_encode")(plane, **options)) for plane in stored]
    dataset.PixelData = pydicom.encaps.encapsulate(frames)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as("a.dcm")
    assert_array_equal(io.read_image("a.dcm").data.numpy(), values, strict=True)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    dataset.save_as("a.dcm")
    with pytest.raises(ValueError, match="its compression, MPEG2"):
        io.read_image("a.dcm")
