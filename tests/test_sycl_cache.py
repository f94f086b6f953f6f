"""The cache of SYCL object files: hits, invalidation, corruption and eviction."""

import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from clspec import sycl
from clspec.sycl import cache
from sycl_programs import PRINT_VALUE, assert_cache_hit, assert_cache_miss, make_special_directory

pytestmark = pytest.mark.sycl

PRINT_HEADER_VALUE = "#include <value.h>\n" + PRINT_VALUE


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my caché"))
    return tmp_path / "my caché/clspec/sycl"


@pytest.fixture
def directory(tmp_path):
    return make_special_directory(tmp_path)


def list_entries(cache_directory):
    return [path for path in cache_directory.iterdir() if path.name != "sources"]


def get_total_size(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def clone_installation(original, clone):
    """Copy DPC++'s two compiler drivers into `clone`, and symlink everything else."""
    for subdirectory in "", "bin", "bin/compiler":
        (clone / subdirectory).mkdir()
        for path in (original / subdirectory).iterdir():
            target = clone / subdirectory / path.name
            if path.name in ("icpx", "clang"):
                shutil.copy(path, target)
            elif path.name in ("clang++", "clang-cl", "clang-cpp"):
                target.symlink_to("clang")
            elif path.name not in ("bin", "compiler"):
                target.symlink_to(path)


@pytest.mark.parametrize(
    ("source", "status", "log_text"),
    [
        ("int main() { int idle; }", "ok", "main.cpp:1:18: warning: unused variable"),
        ("int main() { return nope; }", "build-error", "main.cpp:1:21: error: use of undeclared"),
        ("int absent(); int main() { return absent(); }", "build-error", "undefined reference"),
    ],
    ids=["warning", "compile error", "link error"],
)
def test_a_cache_hit_has_the_same_status_and_log(source, status, log_text):
    first = sycl.build(source, "-Wall")
    second = sycl.build(source, "-Wall")
    assert first.compiled == ("main.cpp",)
    assert second.compiled == ()
    for result in first.run(), second.run():
        assert result.status == status
        assert log_text in result.log
        assert "clspec" not in result.log  # The cache and build directories' paths are removed.


def test_a_changed_source_or_option_is_a_miss():
    assert_cache_miss(PRINT_VALUE, "-DVALUE=1", printed="1")
    assert_cache_hit(PRINT_VALUE, "-DVALUE=1", printed="1")
    assert_cache_miss(PRINT_VALUE, "-DVALUE=2", printed="2")
    assert_cache_miss(PRINT_VALUE.replace("%d", "%d!"), "-DVALUE=2", printed="2!")


@pytest.mark.parametrize("include_flag", ["-I", "-isystem"])
def test_an_edited_header_with_the_same_size_and_mtime_is_a_miss(directory, include_flag):
    def write_header(value):
        (directory / "value.h").write_text(f"#define VALUE {value}")
        os.utime(directory / "value.h", (0, 0))

    options = shlex.join([include_flag, str(directory)])
    assert "'value.h' file not found" in sycl.build(PRINT_HEADER_VALUE, options).log
    write_header(1)
    assert_cache_miss(PRINT_HEADER_VALUE, options, printed="1")
    write_header(1)
    assert_cache_hit(PRINT_HEADER_VALUE, options, printed="1")
    write_header(2)
    assert_cache_miss(PRINT_HEADER_VALUE, options, printed="2")


@pytest.mark.parametrize("directive", ["ifdef", "ifndef"], ids=["device", "host"])
def test_an_edited_header_that_only_one_pass_reads_is_a_miss(directory, directive):
    path = directory / "main.cpp"
    path.write_text(
        f'#{directive} __SYCL_DEVICE_ONLY__\n#include "pass.h"\n#endif\nint main() {{}}'
    )
    (directory / "pass.h").write_text("int valid;")
    assert sycl.build(path).status == "ok"
    (directory / "pass.h").write_text("not C++")
    assert sycl.build(path).status == "build-error"


def test_a_new_header_that_shadows_the_old_one_is_a_miss(tmp_path, directory):
    options = shlex.join([f"-I{directory}", f"-I{tmp_path}"])
    (tmp_path / "value.h").write_text("#define VALUE 1")
    assert_cache_miss(PRINT_HEADER_VALUE, options, printed="1")
    (directory / "value.h").write_text("#define VALUE 2")
    assert_cache_miss(PRINT_HEADER_VALUE, options, printed="2")


def test_only_a_variable_that_the_compiler_reads_causes_a_miss(tmp_path, directory, monkeypatch):
    for include_directory, value in (tmp_path, "1"), (directory, "2"):
        (include_directory / "value.h").write_text(f"#define VALUE {value}")
        monkeypatch.setenv("CPATH", str(include_directory))
        assert_cache_miss(PRINT_HEADER_VALUE, printed=value)
    monkeypatch.setenv("UNRELATED", "1")
    assert_cache_hit(PRINT_HEADER_VALUE, printed="2")


def test_an_edited_configuration_file_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("ICPXCFG", str(tmp_path / "icpx.cfg"))
    for value in "3", "4":
        (tmp_path / "icpx.cfg").write_text(f"-DVALUE={value}\n")
        assert_cache_miss(PRINT_VALUE, printed=value)


def test_a_different_or_updated_compiler_is_a_miss(tmp_path, monkeypatch):
    assert_cache_miss(PRINT_VALUE, "-DVALUE=1", printed="1")
    clone = tmp_path / "dpc++ été"
    clone_installation(sycl.compiler().parents[1], clone)
    monkeypatch.setenv("CLSPEC_ICPX", str(clone / "bin/icpx"))
    assert_cache_miss(PRINT_VALUE, "-DVALUE=1", printed="1")
    assert_cache_hit(PRINT_VALUE, "-DVALUE=1", printed="1")
    (clone / "bin/compiler/clang").touch()
    assert_cache_miss(PRINT_VALUE, "-DVALUE=1", printed="1")
    shutil.rmtree(clone)  # The copies are large, and pytest keeps its temporary directories.


def test_concurrent_builds_leave_one_valid_entry(cache_directory):
    with ThreadPoolExecutor() as executor:
        futures = [executor.submit(sycl.run, PRINT_VALUE, "-DVALUE=7") for _ in range(4)]
    assert [future.result().printed for future in futures] == ["7"] * 4
    assert len(list_entries(cache_directory)) == 1
    assert_cache_hit(PRINT_VALUE, "-DVALUE=7", printed="7")


def test_a_corrupt_entry_is_replaced(cache_directory):
    sycl.build(PRINT_VALUE, "-DVALUE=7")
    [entry] = list_entries(cache_directory)
    entry.write_bytes(entry.read_bytes().replace(b"\x7fELF", b"XXXX"))
    assert_cache_miss(PRINT_VALUE, "-DVALUE=7", printed="7")
    assert_cache_hit(PRINT_VALUE, "-DVALUE=7", printed="7")


def test_a_build_succeeds_if_the_cache_cannot_be_written(cache_directory):
    cache_directory.parent.mkdir(parents=True)
    cache_directory.touch()
    assert_cache_miss(PRINT_VALUE, "-DVALUE=7", printed="7")


def test_a_build_that_times_out_is_not_cached(cache_directory):
    program = sycl.build("#include <sycl/sycl.hpp>\nint main() {}", timeout=0.1)
    assert program.run().status == "timeout"
    assert "timeout=" in program.error
    assert list_entries(cache_directory) == []


def test_the_least_recently_used_entry_is_evicted(cache_directory, monkeypatch):
    def is_cache_hit(exit_code):
        return not sycl.build(f"int main() {{ return {exit_code}; }}").compiled

    assert not is_cache_hit(1)
    size_limit = 2.5 * get_total_size(cache_directory)
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", size_limit)
    assert not is_cache_hit(2)
    assert is_cache_hit(1)
    assert not is_cache_hit(3)  # Evicts 2.
    assert is_cache_hit(1)
    assert not is_cache_hit(2)
    assert get_total_size(cache_directory) <= size_limit
    assert len(list(cache_directory.glob("sources/*/*"))) == 2
