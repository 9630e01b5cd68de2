"""What the Hypothesis tests share."""

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st


def quick(examples):
    """Seeded, and without shrinking, which would take minutes."""
    return settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        phases=[Phase.generate],
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def sizes(draw, ndim, most):
    return draw(st.lists(st.integers(1, most), min_size=ndim, max_size=ndim))
