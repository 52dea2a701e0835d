"""Quantities with units."""

import pytest

from gpuvec.inputs.units import parse_rate, parse_size, parse_time


@pytest.mark.parametrize(
    ("parse", "value", "spellings"),
    [
        (parse_size, 4096, [4096, 4096.0, "4096", "4096B", "4KiB", "4 kib", " 4KIB ", "4.096kB"]),
        (parse_size, 13 * 10**9, ["13GB", "13gb", "13e9", "13000MB"]),
        (
            parse_time,
            1500,
            ["1.5us", "1.5 µs", "1.5\N{GREEK SMALL LETTER MU}s", "1500NS", "1.5e-6s"],
        ),
        (parse_time, 7200 * 10**9, ["2h", "120min"]),
        (parse_time, 0, [0, "0", "0us", 0.0]),
        (
            parse_rate,
            10**11,
            ["100Gbps", "100 Gb/s", "100gbps", "100Gbit/s", "0.1Tbps", "12.5GB/s"],
        ),
    ],
)
def test_spellings_of_one_quantity(parse, value, spellings):
    assert [parse(spelling) for spelling in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_time, 5, "no unit"),
        (parse_rate, "100", "no unit"),
        (parse_time, "5m", "unknown unit"),
        (parse_size, "4K", "unknown unit"),
        (parse_size, "5us", "unknown unit"),
        (parse_size, "4Mb", "bits or bytes"),
        (parse_rate, "100GBPS", "bits or bytes"),
        (parse_size, "1,5MB", "no comma"),
        (parse_size, 1.5, "whole number"),
        (parse_size, "-1KiB", "negative"),
        (parse_size, True, "not a size"),
        (parse_time, float("nan"), "not a time"),
        (parse_time, "1e999999999s", "not a time"),
    ],
)
def test_unclear_quantities_are_refused(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)
