"""Warnings about input."""

import pytest

import gpuvec
from gpuvec.inputs.errors import blaming, check_limit, suggest, warn, warnings_once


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


def test_a_fault_is_given_its_place():
    with pytest.raises(gpuvec.InputError, match=r"^x\.cm, line 3: odd$"), blaming("x.cm, line 3"):
        raise ValueError("odd")


def test_a_limit_holds_up_to_its_own_value_and_for_any_amount():
    check_limit(1000, 1000, "x.cm", "flows", "use fewer")
    with pytest.raises(gpuvec.InputError, match=r"^x\.cm: 1,001 flows, .* is 1,000; use fewer$"):
        check_limit(1000.9, 1000, "x.cm", "flows", "use fewer")
    with pytest.raises(gpuvec.InputError, match="the limit is 1,000"):
        check_limit(10**400, 1000, "x.cm", "flows", "use fewer")


def test_a_suggestion_ignores_letter_case_and_keeps_that_of_the_choice():
    assert suggest("jobiamean", ["GPUs", "jobIaMean"]) == "did you mean 'jobIaMean'?"
    assert suggest("gpu", ["GPUs", "jobIaMean"]) == "did you mean 'GPUs'?"
    assert suggest("x", ["GPUs", "jobIaMean"]) == "use one of: GPUs, jobIaMean"
