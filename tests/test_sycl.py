"""Building and running programs with `clspec.sycl` and the real compiler."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from clspec import sycl
from kernels import is_running, wait_until
from sycl_programs import PRINT_VALUE, assert_cache_hit, assert_cache_miss, make_special_directory

# argv[1] selects the behaviour. "hang" forks, and each process creates a file named by its pid.
MULTI_MODE_SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int, char** argv) {
  auto is_mode = [&](const char* mode) { return !strcmp(argv[1], mode); };
  if (is_mode("pid")) printf("%d", getpid());
  if (is_mode("env")) printf("%s", getenv(argv[2]));
  if (is_mode("fail")) { puts("<b>out\xff"); fputs("err", stderr); return 93; }
  if (is_mode("abort")) abort();
  if (is_mode("large-output"))
    for (int i = 0; i < 300000; ++i) { puts("123456789"); fputs("abcde", stderr); }
  if (is_mode("endless-output")) for (;;) puts("123456789");
  if (is_mode("hang")) {
    fork();
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", argv[2], getpid());
    fclose(fopen(path, "w"));
    sleep(100);
  }
}
"""
# After SIGINT this process keeps running, as a notebook's kernel does.
RUN_HANGING_PROGRAM = """
import sys, time
from clspec import sycl
try:
    sycl.build(sys.argv[1]).run("hang", sys.argv[2])
except KeyboardInterrupt:
    time.sleep(100)
"""


@pytest.fixture(scope="module", autouse=True)
def isolate_cache(tmp_path_factory):
    """The tests share one cache, so a test that expects a miss needs a source of its own."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache") / "my caché"))
        yield


@pytest.fixture(scope="module")
def program(isolate_cache):
    return sycl.build(MULTI_MODE_SOURCE)


@pytest.fixture
def directory(tmp_path):
    return make_special_directory(tmp_path)


def list_recorded_pids(directory):
    return [int(path.name) for path in directory.iterdir()]


def have_all_exited(pids):
    for pid in pids:
        try:
            if is_running(psutil.Process(pid)):
                return False
        except psutil.NoSuchProcess:
            continue
    return True


@pytest.mark.sycl
def test_a_kernel_runs_regardless_of_the_callers_opencl_drivers(monkeypatch, directory):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(directory))
    original_environment = dict(os.environ)
    result = sycl.run("""
        #include <sycl/sycl.hpp>
        #include <iostream>
        int main() {
          sycl::queue q;
          int* out = sycl::malloc_shared<int>(4, q);
          q.parallel_for(4, [=](sycl::id<1> i) { out[i] = i * i; }).wait();
          std::cout << out[2] << out[3];
        }""")
    assert result.status == "ok"
    assert result.printed == "49"
    assert result.log == ""
    assert dict(os.environ) == original_environment


@pytest.mark.sycl
def test_each_file_has_its_own_options_and_is_compiled_separately():
    main = sycl.Source("int other();\n" + PRINT_VALUE, "'-DVALUE=BASE + other()'")

    def build_with_value(value):
        other = sycl.Source("int other() { return VALUE; }", f"-DVALUE={value}", "other.cpp")
        return sycl.build([main, other], "-DBASE=40")

    first = build_with_value(1)
    assert first.compiled == ("file1.cpp", "other.cpp")
    assert first.run().printed == "41"
    second = build_with_value(2)
    assert second.compiled == ("other.cpp",)
    assert second.run().printed == "42"
    relinked = sycl.build([second.objects[0], first.objects[1]])
    assert relinked.compiled == ()
    assert relinked.run().printed == "41"


@pytest.mark.sycl
def test_a_file_is_decoded_and_finds_the_header_beside_it(directory):
    (directory / "name.h").write_text('extern "C" int puts(const char*);')
    path = directory / "café 1.CPP"
    source = '#include "name.h"\r\nint main() { puts("café " __FILE__); }'
    expected_output = "café café 1.CPP\n"
    path.write_text(source, "utf-16")
    assert_cache_miss(path, printed=expected_output)
    # The cache key depends on the decoded text, so a hit shows that the decoding is identical.
    for encoding in "utf-8", "utf-8-sig", "windows-1252":
        path.write_text(source, encoding)
        assert_cache_hit(path, printed=expected_output)


@pytest.mark.sycl
def test_each_run_is_a_new_process(program):
    assert program.run("pid").printed != sycl.build(MULTI_MODE_SOURCE).run("pid").printed


@pytest.mark.sycl
def test_env_sets_the_programs_environment_variables(program):
    assert program.run("env", "GREETING", env={"GREETING": "olá"}).printed == "olá"


@pytest.mark.sycl
def test_a_nonzero_exit_code_is_a_run_error_with_the_output(program):
    result = program.run("fail")
    assert result.status == "run-error"
    assert result.printed == "<b>out\ufffd\n"
    assert result.stderr == "err"
    assert "93" in repr(result)
    assert "&lt;b&gt;out" in result._repr_html_()


@pytest.mark.sycl
def test_a_fatal_signal_is_a_crash(program):
    result = program.run("abort")
    assert result.status == "crash"
    assert signal.strsignal(signal.SIGABRT) in result.error


@pytest.mark.sycl
def test_output_is_truncated_at_1_mib_with_a_marker(program):
    result = program.run("large-output")
    assert result.status == "ok"
    for output, repeated_text in (result.printed, "123456789\n"), (result.stderr, "abcde"):
        kept_text, _, marker = output.rpartition("\n")
        assert kept_text == (repeated_text * 300_000)[: 2**20]
        assert "1 MiB" in marker
    assert len(repr(result)) < 10_000


@pytest.mark.sycl
def test_endless_output_does_not_prevent_a_timeout(program):
    assert program.run("endless-output", timeout=0.3).status == "timeout"


@pytest.mark.sycl
def test_a_timeout_kills_the_program_and_its_children(program, directory):
    # On a loaded machine, a short timeout can expire before the program has forked.
    for timeout in 0.5, 3, 20:
        pid_directory = directory / str(timeout)
        pid_directory.mkdir()
        assert program.run("hang", pid_directory, timeout=timeout).status == "timeout"
        pids = list_recorded_pids(pid_directory)
        if len(pids) == 2:
            break
    assert len(pids) == 2
    assert wait_until(lambda: have_all_exited(pids))


@pytest.mark.sycl
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_a_signal_to_python_kills_the_program_and_its_children(tmp_path, directory, stop_signal):
    command = [sys.executable, "-c", RUN_HANGING_PROGRAM, MULTI_MODE_SOURCE, directory]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as python:
        try:
            assert wait_until(lambda: len(list_recorded_pids(directory)) == 2, timeout=120)
            python.send_signal(stop_signal)
            assert wait_until(lambda: have_all_exited(list_recorded_pids(directory)))
        finally:
            python.kill()


@pytest.mark.sycl
def test_the_build_directory_is_deleted_with_the_program():
    program = sycl.build("int main() {}")
    build_directory = program.folder
    assert (build_directory / "program").exists()
    del program
    gc.collect()
    assert not build_directory.exists()


@pytest.mark.parametrize(
    ("sources", "error_type", "pattern"),
    [
        ([], ValueError, "source"),
        ("main.cpp", ValueError, r"Path\('main.cpp'\)"),
        (b"int main() {}", TypeError, "bytes"),
        (Path("kernel.hpp"), ValueError, r"kernel\.hpp.*#include"),
        (sycl.Source("", name="../a.cpp"), ValueError, r"\.\./a\.cpp"),
        (Path("absent.cpp"), FileNotFoundError, r"absent\.cpp"),
    ],
)
def test_invalid_sources_raise_an_error_that_names_them(sources, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        sycl.build(sources)


@pytest.mark.sycl
@pytest.mark.parametrize(
    ("keywords", "error_type", "pattern"),
    [
        ({"options": ["-O2"]}, TypeError, r"\['-O2'\]"),
        ({"options": "-DA='b"}, ValueError, "-DA='b"),
        ({"timeout": 0}, ValueError, "timeout"),
    ],
)
def test_an_invalid_keyword_raises_an_error_that_names_it(keywords, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        sycl.build("", **keywords)
