"""Helpers for the tests of `clspec.sycl`. The sources omit the SYCL header, which is slow."""

from clspec import sycl

PRINT_VALUE = 'extern "C" int printf(const char*, ...);\nint main() { printf("%d", VALUE); }\n'


def make_special_directory(parent):
    """Create a directory whose name has characters that a shell or make must escape."""
    directory = parent / "José's #1 $ directory"
    directory.mkdir()
    return directory


def assert_cache_miss(source, options="", *, printed):
    """Assert that building `source` compiles it, and that the program prints `printed`."""
    assert _build_and_verify(source, options, printed).compiled != ()


def assert_cache_hit(source, options="", *, printed):
    """Assert that building `source` compiles nothing, and that the program prints `printed`."""
    assert _build_and_verify(source, options, printed).compiled == ()


def _build_and_verify(source, options, expected_output):
    program = sycl.build(source, options)
    assert program.status == "ok", program
    output = program.run().printed
    assert output == expected_output, f"the program printed {output!r}"
    return program
