"""SYCL: can a kernel use a global variable?"""

import functools
import re
from collections.abc import Collection

from clspec import Cell, Table, sycl
from clspec.course import drawing
from clspec.course.checking import expect_equal, expect_guess, expect_type
from clspec.course.sycl_tools import PRELUDE, get_stdout
from clspec.course.sycl_tools import need_compiler as need_compiler
from clspec.course.tables import table
from clspec.display.plots import Picture
from clspec.jupyter.exercise import Wrong, exercise


def ways(source: str) -> dict[int, str]:
    """Return the label of each `show` line in `source`, by line number."""
    lines = enumerate(source.splitlines(), 1)
    return {
        number: match[1] for number, line in lines if (match := re.search(r'show\("(.*?)"', line))
    }


def only(source: str, labels: Collection[str]) -> str:
    """Return `source` with only the `show` lines that have one of `labels`. Others are blanked."""
    removed_lines = {number for number, label in ways(source).items() if label not in labels}
    return "\n".join(
        "" if number in removed_lines else line
        for number, line in enumerate(source.splitlines(), 1)
    )


def rejections(source: str, log: str) -> dict[str, str]:
    """Return {label: first error}. An error in `log`, or a note under it, gives the line number."""
    errors: dict[str, str] = {}
    labels = ways(source)
    for error in re.split(r"(?m)^(?=\S+ error: )", log):
        line_numbers = map(int, re.findall(r"(?m)^main\.cpp:(\d+)", error))
        error_labels = [labels[number] for number in line_numbers if number in labels]
        match = re.match(r"\S+ error: (.*?)(\. |\n)", error)
        if error_labels and match:
            errors.setdefault(error_labels[0], match[1])
    return errors


def values(result: sycl.Result) -> dict[str, int]:
    """Return {name: number} for each "name: number" line that the program printed."""
    return {name: int(number) for name, number in re.findall(r"(.+): (-?\d+)", get_stdout(result))}


def ways_table(source: str, rejected: dict[str, str], readings: dict[str, int]) -> Table:
    cells = {
        label: Cell(rejected[label], "bad")
        if label in rejected
        else Cell(f"reads {readings[label]}", "good")
        for label in ways(source).values()
    }
    return table(cells, "way", "what happened")


def draw_copies(readings: dict[str, int]) -> Picture:
    stages = "program is compiled", "lambda is made", "kernel is submitted", "kernel runs"
    return drawing.draw_copy_timeline(readings, stages, first_value=30)


@functools.cache
def _read_host_limit() -> int:
    """Return the host's `settings.limit` after a kernel has assigned to it."""
    source = """
    struct Settings { mutable int limit; };
    const Settings settings{30};
    int main() {
      sycl::queue().single_task([=] { settings.limit = 31; }).wait();
      std::cout << settings.limit;
    }"""
    return int(get_stdout(sycl.run(PRELUDE + source)))


@exercise
def check_host(guess: int) -> str:
    expect_type(guess, int, "a whole number")
    expect_guess(guess, _read_host_limit(), "How many objects are called settings?")
    return "The kernel changed the device's object, and the host's is untouched."


@exercise
def check_capture(capture: str) -> str:
    if not re.fullmatch(r"\s*\[.*\]\s*", str(capture)):
        raise Wrong("The answer has the wrong form.", 'a capture list, such as "[=]"', capture)
    source = f"""
    struct Experiment {{
      int member;
      sycl::queue q;
      void run() {{
        int* out = sycl::malloc_shared<int>(1, q);
        auto kernel = {capture} {{ *out = member; }};
        member = -1;
        q.single_task(kernel).wait();
        std::cout << *out;
      }}
    }};
    int main() {{ Experiment{{4711, sycl::queue()}}.run(); }}"""
    message = (
        "member was 4711 when the lambda was made, and -1 afterwards. A GPU would need a copy."
    )
    expect_equal(message, "4711", get_stdout(sycl.run(PRELUDE + source)))
    return "The lambda carries its own copy, and no pointer into the host's memory."


@exercise
def check_declaration(line: str) -> str:
    expect_type(line, str, "one C++ declaration, as a string")
    source = f"""
    int main() {{
      sycl::queue q;
      {line}
      auto kind = sycl::get_pointer_type(counter, q.get_context());
      if (kind == sycl::usm::alloc::unknown) std::cout << "memory that only the host may use";
      else if (kind == sycl::usm::alloc::device) std::cout << "memory that only kernels may use";
      else {{
        *counter = 4711;
        q.single_task([=] {{ ++*counter; }}).wait();
        std::cout << "4711 becomes " << *counter;
      }}
    }}"""
    message = (
        "Host and kernel both use counter. A CPU device tolerates any memory, but a GPU does not."
    )
    expect_equal(message, "4711 becomes 4712", get_stdout(sycl.run(PRELUDE + source)))
    return "Both sides may use that memory, and the host saw the kernel's change."
