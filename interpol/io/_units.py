"""Units of length and time, as files spell them."""

import unicodedata

_PREFIXES = {
    ("p", "pico"): 1e-12,
    ("n", "nano"): 1e-9,
    ("u", "\N{GREEK SMALL LETTER MU}", "micro"): 1e-6,
    ("m", "milli"): 1e-3,
    ("c", "centi"): 1e-2,
    ("d", "deci"): 1e-1,
    ("",): 1.0,
    ("k", "kilo"): 1e3,
}


def _metric(names: tuple[str, ...], size: float) -> dict[str, float]:
    return {
        prefix + name: float(f"{factor * size:g}")
        for prefixes, factor in _PREFIXES.items()
        for prefix in prefixes
        for name in names
    }


_MILLIMETRES = _metric(("m", "meter", "metre"), 1e3) | {"micron": 1e-3}
_MILLIMETRES |= dict.fromkeys(("å", "angstrom", "ångström"), 1e-7)
_MILLIMETRES |= dict.fromkeys(("in", "inch", "inches"), 25.4)
_MILLIMETRES |= dict.fromkeys(("ft", "foot", "feet"), 304.8) | {"yard": 914.4, "mile": 1609344.0}
_SECONDS = _metric(("s", "sec", "second"), 1) | {"min": 60.0, "minute": 60.0}
_SECONDS |= dict.fromkeys(("h", "hr", "hour"), 3600.0) | dict.fromkeys(("d", "day"), 86400.0)


def _look_up(table: dict[str, float], name: str | None) -> float | None:
    # NFKC makes the micro sign a Greek mu, and the angstrom sign a letter.
    key = unicodedata.normalize("NFKC", name or "").strip().lower()
    return table.get(key, table.get(key.removesuffix("s")))


def millimetres(unit: str | None) -> float | None:
    """The length of a unit, or None if it is no known length.

    >>> millimetres("µm"), millimetres("Microns"), millimetres("pixel")
    (0.001, 0.001, None)
    """
    return _look_up(_MILLIMETRES, unit)


def seconds(unit: str | None) -> float | None:
    """The duration of a unit, or None if it is no known duration."""
    return _look_up(_SECONDS, unit)
