"""Splitting and joining option strings, and DPC++'s back-end options."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clspec
from clspec.core.options import get_flag_values, join_options, split_flags


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        ("opencl", ["-cl-opt-disable", "", ""]),
        ("level_zero", ["-ze-opt-disable", "-ze-opt-level=2", "-ze-opt-level=2"]),
        ("cuda", ["", "", ""]),
        ("hip", ["", "", ""]),
    ],
)
def test_each_level_maps_to_a_backend_option_without_a_warning(backend, expected):
    assert [clspec.backend_options(level, backend) for level in ("-O0", "-O1", "-O3")] == expected


def test_an_unknown_level_is_rejected_with_the_valid_ones():
    with pytest.raises(ValueError, match="-O3"):
        clspec.backend_options("-O4", "opencl")


# A bare -D, -I or -U takes the next word as its value.
FLAGS = st.from_regex(r'-[A-Za-z]{1,3}(="[a-z ]{0,5}")?', fullmatch=True).map(
    lambda flag: f"{flag} value" if flag in ("-D", "-I", "-U") else flag
)


@given(st.lists(FLAGS))
def test_splitting_is_the_inverse_of_joining(flags):
    assert list(split_flags(join_options(*flags))) == flags


@given(st.text(" -ID\"'\\a="))
def test_splitting_malformed_options_drops_only_spaces(text):
    assert "".join(split_flags(text)).replace(" ", "") == text.replace(" ", "")
    assert all(isinstance(value, str) for value in get_flag_values(text, "-I"))
