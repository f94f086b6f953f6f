"""The driver-specific behaviour that clspec must allow for."""

import re
from functools import cache
from typing import NamedTuple

#: Set in every worker. These caches are keyed by the source text, and so miss an edited header.
WORKER_ENVIRONMENT = {
    "CUDA_CACHE_DISABLE": "1",
    "MESA_SHADER_CACHE_DISABLE": "true",
    "PYOPENCL_NO_CACHE": "1",
}
#: Set in every worker, unless the user has set it. It replaces a distribution's own list of
#: devices, so it is not set for a rusticl that has a device without it.
DEFAULT_ENVIRONMENT = {"RUSTICL_ENABLE": "llvmpipe"}


class Quirks(NamedTuple):
    family: str
    release: str
    #: It reports invalid accesses and races itself.
    is_simulator: bool
    #: It accepts the math options, and applies none of them.
    ignores_math_options: bool
    #: Program-scope variables persist across builds in one process, and their size reads as 0.
    keeps_globals: bool
    #: It may split a kernel's loop, and put a loop over the work-items inside each part.
    splits_loops: bool
    #: Options that stay in effect for later builds in the same process.
    persistent_options: tuple[str, ...]


@cache
def get_quirks(platform_name: str, driver_version: str) -> Quirks:
    platform = platform_name.lower().replace("portable computing language", "pocl")
    family = (re.findall(r"[a-z]+", platform) or ["opencl"])[0]
    release_pattern = r"\d+" if family == "nvidia" else r"\d+(?:\.\d+)?"
    release = (re.findall(release_pattern, driver_version) or ["0"])[0]
    return Quirks(
        family,
        release,
        is_simulator=family == "oclgrind",
        ignores_math_options=(family, release) == ("oclgrind", "21.10"),
        keeps_globals=family == "pocl" and float(release) < 7,
        splits_loops=family == "pocl",
        persistent_options=("-w", "-Werror") if family == "nvidia" else (),
    )
