"""Checks for operators that are built on interpol. docs/testing.md shows them at work."""

from interpol.testing._cases import Case, cases
from interpol.testing._gradcheck import avoid_kinks, gradcheck
from interpol.testing._kinks import kink_distance
from interpol.testing._laws import assert_adjoint, assert_backends_agree

__all__ = [
    "Case",
    "assert_adjoint",
    "assert_backends_agree",
    "avoid_kinks",
    "cases",
    "gradcheck",
    "kink_distance",
]
