"""The interface that a rule's probe uses in the worker process. It logs the evidence."""

import ctypes
import os
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from clspec.core.device_info import DeviceInfo
from clspec.numeric.arrays import Array, format_array
from clspec.rules.rule import Verdict
from clspec.worker import opencl, serve
from clspec.worker.opencl import BuiltProgram, entry_point, error_name

#: A minimal kernel, for rules that do not depend on the source.
STORE_SOURCE = "kernel void store(global int *out, int x) { *out = x; }"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    summary: str
    expected: str = ""


class NotApplicable(Exception):
    """The device lacks the feature that the rule checks."""


class Lab:
    """Logs each step before running it, so that the evidence survives a crash."""

    def __init__(self, queue: cl.CommandQueue, info: DeviceInfo) -> None:
        self.queue = queue
        self.context = queue.context
        self.device = queue.device
        self.info = info
        self._logged_sources: set[str] = set()

    # Verdicts

    def required(self, holds: object, observed: str, expected: str = "") -> Judgement:
        """Return `conforms` if `holds`, or `violates`. `expected` defaults to the rule's text."""
        return Judgement("conforms" if holds else "violates", observed, expected)

    def allowed(self, choice: str) -> Judgement:
        return Judgement("allowed", choice)

    def contested(self, observed: str, expected: str = "") -> Judgement:
        return Judgement("contested", observed, expected)

    def gives(self, value: object, expected: object) -> Judgement:
        return self.required(value == expected, f"gives {value}", str(expected))

    def returns(self, code: int, *permitted: int) -> Judgement:
        expected = " or ".join(map(error_name, permitted))
        return self.required(code in permitted, error_name(code), expected)

    def refuses(self, built: BuiltProgram) -> Judgement:
        """Judge a build that must fail."""
        return self.required(not built.ok, "builds" if built.ok else "refused", "a failed build")

    def allow_build_outcome(self, built: BuiltProgram) -> Judgement:
        """Judge a build that may either succeed or fail."""
        return self.allowed("accepts it" if built.ok else f"refuses it ({built.code})")

    def need(self, present: object, otherwise: str) -> None:
        """Unless `present`, end the probe as `not-applicable`, with the summary `otherwise`."""
        if not present:
            raise NotApplicable(otherwise)

    def control(self, holds: object) -> None:
        """Unless the control step `holds`, end the probe as `error`, which is no violation."""
        if not holds:
            raise RuntimeError("the control failed, so the probe shows nothing")

    # Steps

    def add_evidence(self, text: str) -> None:
        os.write(1, f"{text}\n".encode(errors="replace"))

    def build(self, source: str | bytes, options: str | None = "") -> BuiltProgram:
        self._begin_build("clBuildProgram", options, source)
        return self._end_build(opencl.build(self.queue, source, options))

    def compile(self, source: str, options: str = "") -> BuiltProgram:
        self._begin_build("clCompileProgram", options, source)
        return self._end_build(opencl.compile(self.queue, source, options))

    def link(self, parts: Sequence[BuiltProgram], options: str = "") -> BuiltProgram:
        self.control(all(part.ok for part in parts))
        self._begin_build("clLinkProgram", options)
        return self._end_build(opencl.link(self.queue, parts, options))

    def run(
        self, built: BuiltProgram, *args: Any, kernel: str | None = None, global_size: int = 1
    ) -> Array:
        """Launch with numpy arguments, and return the first array's final contents."""
        serve.report_stage("launch")
        previews = (
            format_array(arg, 4) if isinstance(arg, np.ndarray) else str(arg) for arg in args[1:]
        )
        self.add_evidence(f"launch {kernel or 'it'} with {'; '.join(previews) or 'no inputs'}")
        output = built.run(*args, kernel=kernel, global_size=[global_size])[0]
        self.add_evidence(f"  gives {format_array(output, 8)}")
        return output

    def ints(self, built: BuiltProgram, count: int = 1, kernel: str | None = None) -> list[int]:
        """Launch a kernel whose only parameter is an array of ints, initialised to -1."""
        output = self.run(built, np.full(count, -1, np.int32), kernel=kernel)
        return [int(value) for value in output]

    def call(self, name: str, *args: object) -> int:
        """Call a C function that returns an error code. pyopencl objects become handles."""
        serve.report_stage(name)
        self.add_evidence(name)
        code: int = entry_point(name)(*_convert_to_handles(args))
        self.add_evidence(f"  returns {error_name(code)}")
        return code

    def create(self, name: str, *args: object) -> tuple[int, int]:
        """Call a C function whose last parameter is `errcode_ret`, and return (handle, code)."""
        serve.report_stage(name)
        self.add_evidence(name)
        code = ctypes.c_int32(1)
        handle = entry_point(name)(*_convert_to_handles(args), ctypes.byref(code))
        self.add_evidence(
            f"  gives {'an object' if handle else 'NULL'} and {error_name(code.value)}"
        )
        return handle or 0, code.value

    def ask(self, getter: Callable[..., Any], *query: object) -> Any:
        """Run a pyopencl query, such as `ask(kernel.get_info, cl.kernel_info.ATTRIBUTES)`."""
        serve.report_stage("a query")
        try:
            value = getter(*query)
        except cl.Error as error:
            value = error_name(error.code)
        self.add_evidence(f"the query gives {value!r}")
        return value

    def enqueue_kernel(
        self, kernel: cl.Kernel, global_size: int = 1, local_size: int | None = None
    ) -> int:
        """Call clEnqueueNDRangeKernel in one dimension, wait, and return its error code."""
        self.add_evidence(f"global size {global_size}, local size {local_size or 'NULL'}")
        sizes = [
            ctypes.byref(ctypes.c_size_t(size)) if size else None
            for size in (global_size, local_size)
        ]
        code = self.call(
            "clEnqueueNDRangeKernel", self.queue, kernel, 1, None, *sizes, 0, None, None
        )
        self.queue.finish()
        return code

    def prepare_kernel(
        self, built: BuiltProgram, name: str | None = None
    ) -> tuple[cl.Kernel, cl.Buffer]:
        """Return a kernel and its first argument, which is set to a buffer of one int, -1."""
        kernel = built.kernel(name)
        output_buffer = opencl.buffer(self.queue, np.full(1, -1, np.int32))
        kernel.set_arg(0, output_buffer)
        return kernel, output_buffer

    def read_int(self, buffer: cl.Buffer) -> int:
        value = np.empty(1, np.int32)
        cl.enqueue_copy(self.queue, value, buffer)
        self.add_evidence(f"the buffer holds {value[0]}")
        return int(value[0])

    def _begin_build(
        self, function_name: str, options: str | None, source: str | bytes = ""
    ) -> None:
        serve.report_stage(function_name)
        if source and isinstance(source, str) and source not in self._logged_sources:
            self._logged_sources.add(source)
            self.add_evidence(
                textwrap.indent(textwrap.dedent(source).strip(), "| ", lambda _: True)
            )
        subject = " on that program's binary" if isinstance(source, bytes) else ""
        self.add_evidence(
            f"{function_name}{subject} with options {'NULL' if options is None else repr(options)}"
        )

    def _end_build(self, built: BuiltProgram) -> BuiltProgram:
        self.add_evidence(f"  returns {error_name(built.code)}")
        if not built.ok and built.log:
            self.add_evidence(
                textwrap.indent("\n".join(built.log[:400].splitlines()[:4]), "  log: ")
            )
        return built


def _convert_to_handles(args: Sequence[object]) -> list[object]:
    return [getattr(arg, "int_ptr", arg) for arg in args]
