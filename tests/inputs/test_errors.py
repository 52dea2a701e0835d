"""Warnings about input."""

import pytest

import gpuvec
from gpuvec.inputs.errors import warn, warnings_once


def test_a_warning_points_at_the_callers_line_however_deep_it_arose():
    with pytest.warns(gpuvec.InputWarning, match="drops its") as said:
        gpuvec.load("incast", {"topology": {}})
    assert {each.filename for each in said} == {__file__}


def test_many_points_give_each_warning_once_and_count_the_rest():
    with pytest.warns(UserWarning) as said, warnings_once():
        warn("plain", category=UserWarning)
        warn(*"aabcdefghi")
    counted = "other points have 2 more warnings"
    assert [str(each.message) for each in said] == ["plain", *"abcdefg", counted]
    assert [each.category for each in said] == [UserWarning, *[gpuvec.InputWarning] * 8]
