"""Rules for lesson 1: which options are accepted, reported back, and obeyed."""

import tempfile
from pathlib import Path

import numpy as np
import pyopencl as cl

from clspec.core.options import MATH_OPTIONS
from clspec.rules.lab import STORE_SOURCE, Judgement, Lab
from clspec.rules.rule import API_SPEC_URL, C_SPEC_URL, rule
from clspec.worker.opencl import BuiltProgram, error_name

_MACROS_URL = C_SPEC_URL + "preprocessor-directives-and-macros"
_STORE_N_SOURCE = "kernel void k(global int *out) { *out = N; }"
_WARNING_SOURCE = "kernel void k(global int *out) { *out == 1; }"
_LANGUAGE_SOURCE = "kernel void k(global int *out) { *out = __OPENCL_C_VERSION__; }"
_FAST_MACRO_SOURCE = """
    kernel void k(global int *out) {
    #ifdef __FAST_RELAXED_MATH__
        *out = __FAST_RELAXED_MATH__;
    #endif
    }"""
_MATH_OPTIONS = [option for option in reversed(MATH_OPTIONS) if option != "-cl-mad-enable"]
_STANDARD_OPTIONS = {
    **dict.fromkeys(["-cl-opt-disable", "-cl-single-precision-constant", "-cl-mad-enable"], "1.0"),
    **dict.fromkeys([*_MATH_OPTIONS, "-w"], "1.0"),
    "-cl-kernel-arg-info": "1.2",
    "-cl-uniform-work-group-size": "2.0",
    "-g": "2.0",
    "-cl-no-subgroup-ifp": "2.1",
}


def _judge_output(lab: Lab, built: BuiltProgram, expected: int) -> Judgement:
    if not built.ok:
        return lab.returns(built.code, 0)
    return lab.gives(lab.ints(built)[0], expected)


def _describe_fast_math_macro(lab: Lab, options: str) -> str:
    [value] = lab.ints(lab.build(_FAST_MACRO_SOURCE, options))
    return "undefined" if value == -1 else f"defined as {value}"


@rule(
    "options.standard",
    API_SPEC_URL + "compiler-options",
    cts="compiler/options_build_optimizations, except for -g and -cl-kernel-arg-info",
    cases=_STANDARD_OPTIONS,
)
def check_standard_option(lab: Lab, option: str) -> Judgement:
    """The compiler accepts every standard option of its version."""
    code = lab.build(STORE_SOURCE, option).code
    lab.control(code == 0 or lab.build(STORE_SOURCE).ok)
    if code and lab.info.languages:
        std_option = f"-cl-std={lab.info.languages[-1]}"
        if lab.build(STORE_SOURCE, f"{std_option} {option}").ok:
            observed = f"only beside {std_option}, which is how the Khronos test gives options"
            return lab.contested(observed, error_name(0))
    return lab.returns(code, 0)


@rule(
    "options.levels",
    API_SPEC_URL + "optimization-options",
    force="not stated",
    cases=["-O0", "-O2"],
)
def check_optimization_level(lab: Lab, level: str) -> Judgement:
    """There are no -O levels in OpenCL, so a driver may accept one or refuse it."""
    return lab.allow_build_outcome(lab.build(STORE_SOURCE, level))


@rule("options.unknown", API_SPEC_URL + "clBuildProgram", force="not stated")
def check_unknown_option(lab: Lab) -> Judgement:
    """An invalid option gives CL_INVALID_BUILD_OPTIONS, but vendors decide which are invalid."""
    return lab.allow_build_outcome(lab.build(STORE_SOURCE, "-cl-no-such-option"))


@rule("options.define", API_SPEC_URL + "preprocessor-options", cts="compiler/options_build_macro")
def check_define(lab: Lab) -> Judgement:
    """-D A defines A as 1, and -D N=text defines N as that text."""
    return _judge_output(lab, lab.build(_STORE_N_SOURCE, "-D ONE -D N=ONE+6"), 7)


@rule("options.define-quoted", API_SPEC_URL + "preprocessor-options", force="not stated")
def check_define_quoted(lab: Lab) -> Judgement:
    """Nothing says whether quotes can keep the spaces of a -D value together."""
    built = lab.build(_STORE_N_SOURCE, '-D N="3 + 4"')
    return lab.allowed("they can" if built.ok and lab.ints(built) == [7] else "they cannot")


@rule(
    "options.include-spaces",
    API_SPEC_URL + "preprocessor-options",
    force="implementation-defined",
    cts="compiler/options_include_directory",
)
def check_include_spaces(lab: Lab) -> Judgement:
    """A -I path may be quoted, but the option is not portable, and spaces are never mentioned."""
    with tempfile.TemporaryDirectory() as parent:
        include_directory = Path(parent, "my headers")
        include_directory.mkdir()
        (include_directory / "n.h").write_text("#define N 7\n")
        return lab.allow_build_outcome(
            lab.build(f'#include "n.h"\n{_STORE_N_SOURCE}', f'-I "{include_directory}"')
        )


@rule("options.fast-math-macro", _MACROS_URL, cts="basic/kernel_preprocessor_macros")
def check_fast_math_macro(lab: Lab) -> Judgement:
    """-cl-fast-relaxed-math defines __FAST_RELAXED_MATH__ as 1."""
    observed = _describe_fast_math_macro(lab, "-cl-fast-relaxed-math")
    return lab.required(observed == "defined as 1", observed, "defined as 1")


@rule("options.fast-math-parts", _MACROS_URL)
def check_fast_math_parts(lab: Lab) -> Judgement:
    """__FAST_RELAXED_MATH__ stays undefined when only the two parts of fast math are given."""
    lab.need(
        _describe_fast_math_macro(lab, "-cl-fast-relaxed-math") != "undefined", "never defines it"
    )
    observed = _describe_fast_math_macro(lab, "-cl-unsafe-math-optimizations -cl-finite-math-only")
    return lab.required(observed == "undefined", observed, "undefined")


@rule("options.single-constants", API_SPEC_URL + "math-intrinsics-options")
def check_single_constants(lab: Lab) -> Judgement:
    """-cl-single-precision-constant makes x * 0.1 a float multiplication."""
    lab.need("cl_khr_fp64" in lab.info.extensions, "no double precision")
    source = """
        #pragma OPENCL EXTENSION cl_khr_fp64 : enable
        kernel void k(global double *out, float x) { *out = x * 0.1; }"""
    args = np.zeros(1), np.float32(1)
    lab.control(lab.run(lab.build(source), *args)[0] == 0.1)
    [value] = lab.run(lab.build(source, "-cl-single-precision-constant"), *args)
    return lab.gives(float(value), float(np.float32(0.1)))


@rule("options.exact-division", API_SPEC_URL + "math-intrinsics-options", since="1.2")
def check_exact_division(lab: Lab) -> Judgement:
    """-cl-fp32-correctly-rounded-divide-sqrt builds exactly on devices that claim to support it."""
    claimed = "CORRECTLY_ROUNDED_DIVIDE_SQRT" in lab.info.single_fp_config
    lab.control(lab.build(STORE_SOURCE).ok)
    built = lab.build(STORE_SOURCE, "-cl-fp32-correctly-rounded-divide-sqrt")
    observed = f"{'claimed' if claimed else 'not claimed'}, {'builds' if built.ok else 'refused'}"
    return lab.required(built.ok == claimed, observed, "a build" if claimed else "a failed build")


@rule("options.default-language", API_SPEC_URL + "opencl-c-version", since="1.2")
def check_default_language(lab: Lab) -> Judgement:
    """Without -cl-std the language is OpenCL C 1.2, even on a newer device."""
    return _judge_output(lab, lab.build(_LANGUAGE_SOURCE), 120)


@rule(
    "options.language",
    API_SPEC_URL + "opencl-c-version",
    cts="compiler/opencl_c_versions",
    cases={"CL1.2": "1.2", "CL2.0": "2.0", "CL3.0": "3.0", "CL3.1": "3.1"},
)
def check_language_selection(lab: Lab, version: str) -> Judgement:
    """-cl-std selects a language that the device reports, and fails for one that it does not."""
    built = lab.build(_LANGUAGE_SOURCE, f"-cl-std={version}")
    if version in lab.info.languages:
        return _judge_output(lab, built, round(100 * float(version[2:])))
    lab.add_evidence(f"the device reports only {', '.join(lab.info.languages)}")
    lab.control(lab.build(_LANGUAGE_SOURCE).ok)
    return lab.refuses(built)


@rule("options.werror", API_SPEC_URL + "compiler-options")
def check_werror(lab: Lab) -> Judgement:
    """-Werror makes a build that warns fail."""
    built = lab.build(_WARNING_SOURCE)
    lab.need(built.ok and "warning" in built.log, "this compiler gives no warning here")
    return lab.refuses(lab.build(_WARNING_SOURCE, "-Werror"))


@rule("options.not-sticky", API_SPEC_URL + "clBuildProgram")
def check_options_not_sticky(lab: Lab) -> Judgement:
    """Options belong to one build: another program's -Werror does not fail this one."""
    lab.control(lab.build(_WARNING_SOURCE).ok and lab.build(STORE_SOURCE, "-Werror").ok)
    return lab.returns(lab.build(_WARNING_SOURCE.replace("1", "2")).code, 0)


@rule(
    "options.read-back",
    API_SPEC_URL + "CL_PROGRAM_BUILD_OPTIONS",
    cts="compiler/get_program_build_info",
    cases={"build": "1.0", "compile": "1.2", "link": "1.2"},
)
def check_options_read_back(lab: Lab, step: str) -> Judgement:
    """CL_PROGRAM_BUILD_OPTIONS returns the options of the latest build, compile or link."""
    options = "-create-library" if step == "link" else "-D N=7 -cl-mad-enable"
    if step == "link":
        built = lab.link([lab.compile(STORE_SOURCE)], options)
    elif step == "build":
        built = lab.build(STORE_SOURCE, options)
    else:
        built = lab.compile(STORE_SOURCE, options)
    lab.control(built.ok)
    reported = lab.ask(built.info, "OPTIONS")
    return lab.required(reported.split() == options.split(), f"returns {reported!r}", repr(options))


@rule("options.rebuild", API_SPEC_URL + "clBuildProgram", cts="compiler/options_build_macro")
def check_rebuild(lab: Lab) -> Judgement:
    """Building a program again with other options gives the new options' code."""
    built = lab.build(_STORE_N_SOURCE, "-D N=1")
    lab.control(built.ok)
    lab.add_evidence("again, with options '-D N=7'")
    code = lab.call("clBuildProgram", built.program, 0, None, b"-D N=7", None, None)
    return _judge_output(lab, BuiltProgram(lab.queue, built.program, code), 7)


@rule("options.rebuild-in-use", API_SPEC_URL + "clBuildProgram")
def check_rebuild_in_use(lab: Lab) -> Judgement:
    """Building a program that still has a kernel gives CL_INVALID_OPERATION."""
    built = lab.build(STORE_SOURCE)
    kernel = built.kernel("store")
    lab.add_evidence(f"again, while the kernel {kernel.function_name} exists")
    return lab.returns(
        lab.call("clBuildProgram", built.program, 0, None, b"", None, None),
        cl.status_code.INVALID_OPERATION,
    )


@rule("options.compile-then-link", API_SPEC_URL + "clGetKernelArgInfo", since="1.2")
def check_compile_then_link(lab: Lab) -> Judgement:
    """-cl-kernel-arg-info, given to the compiler, survives a link that does not repeat it."""

    def get_first_arg_name(linked: BuiltProgram) -> object:
        return lab.ask(linked.kernel().get_arg_info, 0, cl.kernel_arg_info.NAME)

    linked = lab.link([lab.compile(STORE_SOURCE, "-cl-kernel-arg-info")])
    if not linked.ok:
        return lab.returns(linked.code, 0)
    name = get_first_arg_name(linked)
    if name != "out":
        reason = "the text names clCompileProgram, but promises nothing of a linked program"
        return lab.contested(f"{name}: {reason}", "out")
    lab.need(
        get_first_arg_name(lab.link([lab.compile(STORE_SOURCE)])) != "out", "keeps the names anyway"
    )
    return lab.gives(name, "out")


@rule(
    "options.link",
    API_SPEC_URL + "program-linking-options",
    cases={**dict.fromkeys(_MATH_OPTIONS, "1.2"), "-cl-no-subgroup-ifp": "2.1"},
)
def check_link_option(lab: Lab, option: str) -> Judgement:
    """The linker accepts each of its standard options when it makes an executable."""
    code = lab.link([lab.compile(STORE_SOURCE)], option).code
    lab.control(code == 0 or lab.link([lab.compile(STORE_SOURCE)]).ok)
    return lab.returns(code, 0)


@rule(
    "options.binary-types",
    API_SPEC_URL + "CL_PROGRAM_BINARY_TYPE",
    since="1.2",
    cts="compiler/program_binary_type",
)
def check_binary_types(lab: Lab) -> Judgement:
    """Compiling makes an object, -create-library a library, and linking that an executable."""
    compiled = lab.compile(STORE_SOURCE)
    library = lab.link([compiled], "-create-library")
    programs = compiled, library, lab.link([library])
    types = [lab.ask(built.info, "BINARY_TYPE") for built in programs]
    names = [cl.program_binary_type.to_string(binary_type, "%s") for binary_type in types]
    return lab.gives(", ".join(names), "COMPILED_OBJECT, LIBRARY, EXECUTABLE")


@rule("options.binary", API_SPEC_URL + "clBuildProgram", cts="api/binary_create")
def check_build_from_binary(lab: Lab) -> Judgement:
    """A program's binary builds with NULL options, and computes what the program did."""
    original = lab.build(_STORE_N_SOURCE, "-D N=7")
    lab.control(original.ok)
    return _judge_output(lab, lab.build(original.binary(), None), 7)
