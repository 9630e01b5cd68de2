"""Decodes the pixels of one DICOM file. This module is also a decoding plugin for pydicom.

pydicom's own plugins for 12-bit and lossless JPEG need a GPL library, or one that aborts the
process on a damaged file. imagecodecs, which TIFF needs anyway, has all of those codecs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from interpol.io._files import RefusalError, require


def is_available(syntax: str) -> bool:
    return True


def decode_frame(source: bytes, runner: Any) -> bytes:
    codecs, uid = require("imagecodecs"), require("pydicom.uid")
    # With a buffer of the header's size, a frame that claims more is not decoded.
    options: dict[str, Any] = {"out": bytearray(int(runner.frame_length(unit="pixels")) * 4)}
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        array = codecs.jpeg2k_decode(source, **options)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        array = codecs.jpegls_decode(source, **options)
    else:
        if runner.samples_per_pixel > 1:  # As stored: pydicom converts the colours.
            options |= {"colorspace": "RGB", "outcolorspace": "RGB"}
        array = codecs.jpeg8_decode(source, **options)
    if array.shape[:2] != (runner.rows, runner.columns):
        raise ValueError(f"a frame has the shape {array.shape}, which is not the header's")
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * array.itemsize)
    return array.tobytes()


def samples(dataset: Any) -> int:
    """The number of values for each pixel, once decoded."""
    return 3 if dataset.PhotometricInterpretation == "PALETTE COLOR" else dataset.SamplesPerPixel


def value_type(dataset: Any, slope: float, intercept: float) -> np.dtype[Any]:
    """The narrowest type that holds every value, once rescaled."""
    stored = require("pydicom.pixels.utils").pixel_dtype(dataset, "PixelData" not in dataset)
    if tables := dataset.get("ModalityLUTSequence"):
        return np.dtype(np.uint16 if tables[0].LUTDescriptor[2] > 8 else np.uint8)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        # Most palettes have 16-bit entries for 8-bit indices, and are shown in 8 bits.
        return np.dtype(f"u{stored.itemsize}")
    if (slope, intercept) == (1, 0):
        return stored.newbyteorder("=")
    if stored.kind == "f" or slope % 1 or intercept % 1:
        return np.promote_types(stored, np.float32)
    low = -(2 ** (dataset.BitsStored - 1)) if stored.kind == "i" else 0
    ends = [slope * value + intercept for value in (low, low + 2**dataset.BitsStored - 1)]
    fits = (
        t
        for t in ("i2", "u2", "i4")
        if np.iinfo(t).min <= min(ends) <= max(ends) <= np.iinfo(t).max
    )
    return np.dtype(next(fits, "f8"))


def decode(dataset: Any) -> NDArray[Any]:
    """All frames, as (frames, samples, rows, columns), before any slope and intercept."""
    pixels, uid = require("pydicom.pixels"), require("pydicom.uid")
    syntax = dataset.file_meta.TransferSyntaxUID
    ours = uid.JPEGTransferSyntaxes + uid.JPEGLSTransferSyntaxes + uid.JPEG2000TransferSyntaxes
    if syntax in ours and syntax != uid.JPEGBaseline8Bit:
        require("imagecodecs")
        decoder = require("pydicom.pixels.decoders.base").Decoder(syntax)
        decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    else:
        try:
            decoder = pixels.get_decoder(syntax)
        except NotImplementedError:
            raise RefusalError(f"its compression, {syntax.name}, is not read") from None
    array = decoder.as_array(dataset, **pixels.as_pixel_options(dataset))[0]
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(array, dataset)[..., :3]
        array = (
            colours >> 8 if colours.itemsize > array.itemsize and colours.max() > 255 else colours
        )
    elif dataset.get("ModalityLUTSequence"):
        array = pixels.apply_modality_lut(array, dataset)
    return np.moveaxis(array.reshape(-1, dataset.Rows, dataset.Columns, samples(dataset)), -1, 1)
