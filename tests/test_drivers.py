"""Finding drivers, and diagnosing those that are unusable."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyopencl as cl
import pytest

import clspec
from clspec.drivers import discovery, registry
from conftest import find_device


def list_devices_as_json(run_python, **variables):
    return json.loads(run_python("-m", "clspec", "devices", "--json", **variables).stdout)


def test_there_is_a_usable_driver_and_names_are_unique():
    names = [device.name for device in clspec.devices()]
    assert names, clspec.devices()
    assert len(set(names)) == len(names)


def test_the_default_is_a_simulator_only_if_there_is_no_other_device():
    kinds = {device.info.kind for device in clspec.devices()}
    assert clspec.devices()[0].info.kind != "simulator" or kinds == {"simulator"}


def test_a_device_is_selected_by_name_or_by_environment_variable(monkeypatch):
    last_device = clspec.devices()[-1]
    assert clspec.device(last_device.name) is last_device
    monkeypatch.setenv("CLSPEC_DEVICE", last_device.name)
    assert clspec.device() is last_device


def test_an_unknown_device_name_is_rejected_with_the_valid_ones():
    with pytest.raises(ValueError, match="no-such") as caught:
        clspec.device("no-such")
    for device in clspec.devices():
        assert device.name in str(caught.value)


def test_device_info_is_decoded_and_immutable(device):
    info = device.info
    assert info.opencl >= (1, 2)
    assert "CL1.2" in info.languages
    assert "ROUND_TO_NEAREST" in info.single_fp_config
    assert info.max_work_group_size == device.call(lambda queue: queue.device.max_work_group_size)
    with pytest.raises(AttributeError):
        info.family = "other"


def test_no_driver_is_loaded_in_the_users_process(run_python):
    code = """
import clspec
clspec.compare("kernel void k() {}")
print(open("/proc/self/maps").read())"""
    memory_map = run_python("-c", code).stdout
    assert "numpy" in memory_map
    for device in clspec.devices():
        assert Path(device.library).name not in memory_map


def test_a_worker_loads_only_its_own_driver(device):
    """Intel's driver and PoCL 7.1 abort if one process loads both."""
    assert device.call(lambda _: len(set(cl.get_platforms()))) == 1


def test_importing_clspec_imports_no_large_dependency(run_python):
    code = "import clspec, sys; print({'numpy', 'pyopencl', 'IPython'} & set(sys.modules))"
    assert run_python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize("variable", ["CLSPEC_ADD_DRIVERS", "OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"])
def test_a_driver_with_two_paths_is_listed_once(run_python, tmp_path, fast_device, variable):
    symlink = tmp_path / "link.so"
    symlink.symlink_to(fast_device.library)
    variables = {"CLSPEC_ONLY": fast_device.info.family, variable: symlink}
    names = [entry["name"] for entry in list_devices_as_json(run_python, **variables)["devices"]]
    assert [name for name in names if name.startswith(fast_device.name)] == [fast_device.name]


def test_icd_files_may_have_a_placeholder_a_bare_name_or_a_byte_order_mark(monkeypatch, tmp_path):
    prefix = tmp_path / "my env"
    vendors = prefix / "etc/OpenCL/vendors"
    vendors.mkdir(parents=True)
    (prefix / "lib").mkdir()
    libraries = [prefix / "lib/libintelocl.so", vendors / "bare.so", tmp_path / "absolute.so"]
    for library in libraries:
        library.touch()
    (vendors / "a.icd").write_text("/opt/anaconda1anaconda2anaconda3/lib/libintelocl.so\n")
    (vendors / "b.icd").write_text("bare.so")
    (vendors / "c.icd").write_text(f"{libraries[2]}\r\n", encoding="utf-8-sig")
    monkeypatch.setenv("CONDA_PREFIX", str(prefix))
    assert {*map(str, libraries), "libnvidia-opencl.so.1"} <= discovery.find_libraries().keys()


def test_unusable_drivers_are_listed_and_do_not_hide_usable_ones(run_python, tmp_path):
    (tmp_path / "missing.icd").write_text("/no/such/libmissing.so")
    (tmp_path / "empty.icd").touch()
    (tmp_path / "other.icd").write_text("libm.so.6")
    paths = os.pathsep.join([str(tmp_path), *(device.library for device in clspec.devices())])
    listing = list_devices_as_json(run_python, CLSPEC_ADD_DRIVERS=paths, CLSPEC_ONLY=None)
    names = {entry["name"] for entry in listing["devices"]}
    assert {device.name for device in clspec.devices()} <= names
    problems = {problem["driver"]: problem for problem in listing["problems"]}
    assert "No such file" in problems["libmissing.so"]["cause"]  # The dynamic loader's own text.
    assert "not an OpenCL driver" in problems["libm.so.6"]["cause"]
    assert ".icd" in problems["empty.icd"]["fix"]


def test_a_missing_linker_is_diagnosed(run_python):
    old_pocl = find_device(lambda info: (info.family, info.release) == ("pocl", "3.0"), "PoCL 3.0")
    assert shutil.which("ld")
    variables = {"CLSPEC_ONLY": old_pocl.name, "PATH": Path(sys.executable).parent}
    [problem] = list_devices_as_json(run_python, **variables)["problems"]
    assert "linker" in problem["cause"]
    assert "clspec install pocl" in problem["fix"]


def test_only_a_newer_release_of_the_same_driver_is_suggested(fast_device):
    def make_device(family, release):
        info = replace(fast_device.info, family=family, release=release)
        return replace(fast_device, name=f"{family}-{release}", info=info)

    unusable = make_device("pocl", "3.0")
    unrelated = [make_device("pocl", "1.8"), make_device("intel", "9.0")]
    assert not registry._suggest_newer(unusable, unrelated)
    assert "pocl-10.0" in registry._suggest_newer(unusable, [make_device("pocl", "10.0")])


@pytest.mark.slow
def test_rusticl_keeps_the_devices_that_its_distribution_enables(run_python, tmp_path):
    """A wrapper gives the real driver a default, and clspec's own default enables no device."""
    rusticl = find_device(lambda info: info.family == "rusticl", "rusticl")
    wrapper_source = tmp_path / "wrapper.c"
    wrapper_source.write_text(
        "#include <stdlib.h>\n"
        '__attribute__((constructor)) void f(void) { setenv("RUSTICL_ENABLE", "llvmpipe", 0); }'
    )
    wrapper = tmp_path / "libRusticlWrapped.so"
    dependency = rusticl.library if "/" in rusticl.library else f"-l:{rusticl.library}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", wrapper_source, "-Wl,--no-as-needed", dependency, "-o", wrapper],
        check=True,
    )
    code = """
import clspec.core.quirks
clspec.core.quirks.DEFAULT_ENVIRONMENT["RUSTICL_ENABLE"] = "none"
print(clspec.device().library, *(finding.verdict for finding in clspec.check("capture.scalar")))"""
    process = run_python(
        "-c", code, CLSPEC_ONLY="rusticl", CLSPEC_ADD_DRIVERS=wrapper, RUSTICL_ENABLE=None
    )
    assert process.stdout == f"{wrapper} conforms\n", process.stderr


def test_commands_fail_if_clspec_only_names_no_device(run_python):
    process = run_python("-m", "clspec", "check", CLSPEC_ONLY="no-such")
    assert process.returncode == 2
    assert "CLSPEC_ONLY" in process.stderr
    assert run_python("-m", "clspec", "devices", CLSPEC_ONLY="no-such").returncode == 1


def test_the_install_command_is_suggested_if_there_is_no_driver(monkeypatch):
    monkeypatch.setattr(discovery, "find_libraries", dict)
    monkeypatch.delenv("CLSPEC_ONLY", raising=False)
    [problem] = registry._discover_devices().problems
    assert "clspec install pocl" in problem.fix
