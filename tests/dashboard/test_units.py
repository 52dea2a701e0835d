"""The page has its own table of units."""

import re

from gpuvec.dashboard.saved import STATIC
from gpuvec.results.columns import _UNITS


def test_the_page_has_units_for_every_kind_of_column():
    endings = re.findall(r"\[/(\w+)\$/,", (STATIC / "units.js").read_text("utf-8"))
    assert sorted(endings) == sorted(_UNITS)
