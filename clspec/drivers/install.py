"""Install conda-forge's packages into the user's data directory, without conda or root."""

import fcntl
import os
import platform
import shutil
import sys
import time
from pathlib import Path

import platformdirs

#: For each installable component: its directory's name, and its packages.
COMPONENTS = {
    "pocl": ("pocl-7.1", ["pocl-cpu 7.1.*"]),
    "sycl": ("dpcpp-2025.3.2", ["dpcpp_linux-64 2025.3.2.*", "intel-opencl-rt"]),
}
if sys.platform == "linux":  # PoCL links each kernel, and finds this linker in its own prefix.
    COMPONENTS["pocl"][1].append(f"ld_impl_linux-{platform.machine().removeprefix('x86_')}")


def get_install_directory(component: str) -> Path:
    """The directory exists only once the installation is complete."""
    return platformdirs.user_data_path("clspec") / COMPONENTS[component][0]


def create_environment(directory: Path, packages: list[str]) -> None:
    """Atomically create a conda environment of `packages` in `directory`, unless it exists."""
    import asyncio  # These two are slow to import, and discovery needs only the function above.

    import rattler

    staging = directory.with_name(".draft")

    async def install_packages() -> None:
        client = rattler.Client.default_client()
        records = await rattler.solve(
            [os.environ.get("CLSPEC_CHANNEL") or "conda-forge"],
            packages,
            gateway=rattler.Gateway(staging / "index", client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            staging / "environment",
            cache_dir=staging / "downloads",
            client=client,
            alternative_target_prefix=directory,
        )

    directory.parent.mkdir(parents=True, exist_ok=True)
    with directory.with_name(".lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        shutil.rmtree(staging, ignore_errors=True)  # Left by an installation that was killed.
        if directory.exists():
            return
        try:
            asyncio.run(install_packages())
            (staging / "environment").rename(directory)
        except Exception as error:  # rattler's exceptions have no common base class.
            raise RuntimeError(
                f"{packages[0]} could not be installed: {error}\nCheck the network and the free "
                f"space in {directory.parent}, or set CLSPEC_CHANNEL to a mirror of conda-forge."
            ) from None
        finally:
            # rattler's threads may still be in Python, and abort the process if it exits first.
            time.sleep(0.5)
            shutil.rmtree(staging, ignore_errors=True)
