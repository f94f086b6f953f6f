"""Skip the SYCL notebooks and the tests marked `sycl` if DPC++ is not installed.

With CLSPEC_REQUIRE_SYCL=1 they fail instead.
"""

import os
from pathlib import Path

import pytest

from clspec import sycl

SYCL_NOTEBOOKS = Path(__file__).parent / "notebooks" / "sycl"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "sycl: needs DPC++; skipped without it, unless CLSPEC_REQUIRE_SYCL=1"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("sycl") or SYCL_NOTEBOOKS in item.path.parents:
        try:
            sycl.compiler()
        except sycl.CompilerNotFound as error:
            if os.environ.get("CLSPEC_REQUIRE_SYCL") == "1":
                message = f"CLSPEC_REQUIRE_SYCL=1. {error}"
                raise pytest.fail.Exception(message, pytrace=False) from None
            pytest.skip(str(error))
