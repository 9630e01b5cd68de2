"""The public primitives, on which every operator is written."""

from interpol.primitives import _format1  # noqa: F401  It registers operators.
