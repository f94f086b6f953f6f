"""The syntax of inputs, which `clspec compare` and `%%clspec` share."""

import re

import numpy as np
import pytest

from clspec import Image, Out, Same, Sampler, Sweep
from clspec.analysis.input_syntax import evaluate_input, split_inputs, split_words

MATRIX = np.zeros((4, 6), "f4")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("[1, 2] Out(2) 0.5", [[1, 2], Out(2), 0.5]),
        ("[1, 2], Out(2),0.5,", [[1, 2], Out(2), 0.5]),
        ("'[1, 2]' 'Out((4, 6))' 'n * 2'", [[1, 2], Out((4, 6)), 6]),
        ("1000.f -1e-3F .5f 7u 0x1p-2f 0x1f [1.f,2.f]", [1000, -1e-3, 0.5, 7, 0.25, 31, [1, 2]]),
        ("Out(4,6) Out(A.shape) clspec.Out(A.shape[0], 6)", [Out((4, 6))] * 3),
        ("Out(n, np.uint8) Out(2, n, 'f8')", [Out(3, np.uint8), Out((2, 3), "f8")]),
        ("len(A) range(n) -INFINITY None", [4, range(3), -np.inf, None]),
        (
            'Same("x") Same(x) Sweep(n, -1, 1, seed=2)',
            [Same("x"), Same("x"), Sweep(3, -1, 1, seed=2)],
        ),
        ("Sampler(filter_mode='linear')", [Sampler(filter_mode="linear")]),
    ],
)
def test_a_line_is_parsed_into_inputs(line, expected):
    # Jupyter defines Out as its output history, which must not shadow clspec's Out.
    variables = {"A": MATRIX, "n": 3, "Out": {}}
    texts = [text for word in split_words(line) for text in split_inputs(word)]
    assert [evaluate_input(text, variables) for text in texts] == expected


@pytest.mark.parametrize("quotes", ["''", '""'])
def test_an_empty_quoted_string_is_a_word(quotes):
    assert split_words(f" --variant  {quotes} --timed ") == ["--variant", "", "--timed"]


@pytest.mark.parametrize("file_name", ["x.npy", "it's 2f, really.npy"])
def test_an_npy_file_name_loads_the_array(tmp_path, monkeypatch, file_name):
    monkeypatch.chdir(tmp_path)
    np.save(file_name, MATRIX)
    [text] = split_inputs(file_name)
    assert evaluate_input(text, {}).shape == MATRIX.shape


def test_an_npy_file_name_can_be_part_of_an_expression(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", MATRIX)
    assert isinstance(evaluate_input("Image(x.npy)", {}), Image)
    assert evaluate_input("x.npy.astype(np.int8)", {}).dtype == np.int8


@pytest.mark.parametrize(
    "text", ["A.tofile('x')", "A.__class__", "[n for n in A]", "open('x', 'w')"]
)
def test_other_python_code_is_rejected_without_being_run(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=re.escape(text)):
        evaluate_input(text, {"A": MATRIX, "open": open})
    assert list(tmp_path.iterdir()) == []
