"""Images and transforms in physical space, and their files.

Physical coordinates are ITK's: millimetres, x first, and LPS for medical images. Files need the
``io`` extra; the classes and `resample` do not.
"""

from interpol.io._image import Geometry, Image
from interpol.io._landmarks import Landmarks, read_landmarks
from interpol.io._reading import read_geometry, read_image
from interpol.io._resampling import resample
from interpol.io._transform import Transform
from interpol.io._transform_files import (
    read_transform,
    read_transforms,
    write_transform,
    write_transforms,
)
from interpol.io._writing import write_image

__all__ = [
    "Geometry",
    "Image",
    "Landmarks",
    "Transform",
    "read_geometry",
    "read_image",
    "read_landmarks",
    "read_transform",
    "read_transforms",
    "resample",
    "write_image",
    "write_transform",
    "write_transforms",
]
