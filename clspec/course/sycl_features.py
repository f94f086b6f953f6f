"""SYCL: a kernel that no device can run."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from clspec import Cell, Table, sycl
from clspec.course.checking import expect_equal, expect_guess, expect_type
from clspec.course.drawing import BLUE
from clspec.course.sycl_tools import get_stdout
from clspec.course.sycl_tools import need_compiler as need_compiler
from clspec.course.tables import table
from clspec.display.plots import Picture, render_picture
from clspec.jupyter.exercise import exercise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Attempts = dict[str, dict[str, str]]

#: `Lab::attempt` submits a kernel as one work-group, and prints the outcome.
HARNESS = r"""
#include <sycl/sycl.hpp>
#include <algorithm>
#include <iostream>
using Item = sycl::nd_item<1>;
template <int> class Name;

struct Done {  // A kernel calls this to prove that it ran.
  int* flag;
  void operator()(Item i) const { if (i.get_global_id(0) == 0) *flag = 1; }
};

std::string get_error_name(const sycl::exception& e) {
#define CODE(name) if (e.code() == sycl::errc::name) return "errc::" #name;
  CODE(kernel_not_supported) CODE(nd_range) CODE(runtime) CODE(build) CODE(invalid)
  return "error " + std::to_string(e.code().value());
}

struct Lab {
  std::string only;  // If not empty, the one kernel to submit.
  sycl::queue q{sycl::cpu_selector_v};
  Done done{sycl::malloc_shared<int>(1, q)};

  template <int id, class Kernel> void attempt(std::string label, size_t size, Kernel kernel) {
    if (!only.empty() && only != label) return;
    std::string compatible, outcome, message;
    try { compatible = sycl::is_compatible<Name<id>>(q.get_device()) ? "yes" : "no"; }
    catch (const sycl::exception& e) { compatible = "throws " + get_error_name(e); }
    *done.flag = 0;
    try { q.parallel_for<Name<id>>(sycl::nd_range<1>(size, size), kernel); }
    catch (const sycl::exception& e) { outcome = get_error_name(e); message = e.what(); }
    q.wait_and_throw();  // Outside the try: only an error at submission counts.
    if (outcome.empty()) outcome = *done.flag ? "ran" : "did nothing";
    std::replace(message.begin(), message.end(), '\n', ' ');
    std::cout << label << "|" << compatible << "|" << outcome << "|" << message << std::endl;
  }
};
"""
_COLUMNS = "is_compatible", "outcome", "message"


def attempts(result: sycl.Result) -> Attempts:
    """Parse the harness's output into {label: {"is_compatible", "outcome", "message"}}."""
    rows = [line.split("|", 3) for line in get_stdout(result).splitlines() if "|" in line]
    return {label: dict(zip(_COLUMNS, fields, strict=True)) for label, *fields in rows}


def modes_table(modes: Mapping[str, Attempts], required: Mapping[str, str]) -> Table:
    def make_cell(attempt: Mapping[str, str], expected: str) -> Cell:
        text = attempt["outcome"].removeprefix("errc::")
        details = [("message", attempt["message"])]
        return Cell(text, "good" if attempt["outcome"] == expected else "bad", details)

    rows = {
        label: {"required": expected.removeprefix("errc::")}
        | {mode: make_cell(results[label], expected) for mode, results in modes.items()}
        for label, expected in required.items()
    }
    return table(rows, "kernel")


def draw_sweep(title: str, results: Attempts, advertised: Callable[[int], bool]) -> Picture:
    """Plot each size's outcome as a tile, with a bar above it if `advertised(size)`."""

    def draw(axes: "Axes") -> None:
        for x, (size, attempt) in enumerate(results.items()):
            outcome = attempt["outcome"].removeprefix("errc::").removeprefix("kernel_")
            axes.bar(x, 1, width=0.94, color="#BFE3C6" if outcome == "ran" else "#F7CDC9")
            axes.text(x, 0.5, outcome.replace("_", "\n"), ha="center", va="center", size=8)
            if advertised(int(size)):
                axes.bar(x, 0.14, width=1, bottom=1.06, color=BLUE)
        axes.set_xticks(range(len(results)), results)
        axes.set(xlim=(-0.5, len(results) - 0.5), ylim=(0, 1.2), yticks=[], frame_on=False)
        axes.tick_params(length=0)

    alt_text = "; ".join(f"{size}: {attempt['outcome']}" for size, attempt in results.items())
    return render_picture(f"{title} (blue bar: advertised by the device)", 1.5, "", draw, alt_text)


@functools.cache
def _submit_kernel(label: str, attribute: str, link_options: str = "") -> str:
    """Build three kernels, submit only the one called `label`, and return its outcome."""
    source = f"""
    int main() {{
      Lab lab{{"{label}"}};
      Done done = lab.done;
      lab.attempt<1>("ordinary", 64, [=](Item i) {{ done(i); }});
      lab.attempt<2>("modest", 64, [=](Item i) [[sycl::reqd_sub_group_size(8)]] {{ done(i); }});
      lab.attempt<3>("picky", 32, [=](Item i) [[sycl::{attribute}]] {{ done(i); }});
    }}"""
    result = sycl.run(HARNESS + source, link_options=link_options)
    return attempts(result)[label]["outcome"].removeprefix("errc::")


def _normalize_guess(guess: str) -> str:
    expect_type(guess, str, 'a string, such as "ran" or "errc::invalid"')
    return guess.strip().rpartition("::")[2]


@exercise
def check_error(guess: str) -> str:
    outcome = _submit_kernel("picky", "reqd_work_group_size(1 << 20)")
    expect_guess(_normalize_guess(guess), outcome, "Would another launch make this kernel run?")
    return "errc::nd_range is only for a size that the device does support."


@exercise
def check_neighbour(guess: str) -> str:
    outcome = _submit_kernel("ordinary", "reqd_sub_group_size(3)", "-fsycl-device-code-split=off")
    expect_guess(_normalize_guess(guess), outcome, "Who is asked to compile the whole image?")
    return "The image reaches the driver, which cannot compile one kernel and rejects them all."


@exercise
def check_guard(condition: str) -> str:
    expect_type(condition, str, "a C++ condition, as a string")
    source = f"""
    #include <algorithm>
    #include <iostream>
    #include <vector>
    int main() {{
      const std::vector<size_t> devices[] = {{{{4, 8, 16}}, {{64, 32}}, {{5, 12}}}};
      for (auto sizes : devices) {{
        for (size_t N = 1; N <= 128; ++N) if ({condition}) std::cout << N << " ";
        std::cout << "\\n";
      }}
    }}"""
    lines = get_stdout(sycl.run(source)).splitlines()
    for sizes, line in zip(([4, 8, 16], [64, 32], [5, 12]), lines, strict=True):
        message = f"The sizes up to 128 that your guard accepts, on a device that lists {sizes}."
        expect_equal(message, sorted(sizes), [int(size) for size in line.split()])
    return "It accepts exactly the listed sizes, on three simulated devices."
