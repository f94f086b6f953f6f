"""Rules for lesson 2: what floating point must do without options, and may do with them."""

import numpy as np

from clspec.numeric.arrays import Array, ulps
from clspec.rules.lab import Judgement, Lab
from clspec.rules.rule import API_SPEC_URL, C_SPEC_URL, rule

_OPTIONS_URL = API_SPEC_URL + "optimization-options"
_PRAGMA_URL = C_SPEC_URL + "floating-point-macros-and-pragmas"
_ULPS_URL = C_SPEC_URL + "relative-error-as-ulps"
_UNSAFE_MATH = "-cl-unsafe-math-optimizations"
_FINITE_MATH = "-cl-finite-math-only"

_CHAIN_SOURCE = """
    kernel void k(global float *out, float s, int n) {
        for (int i = 0; i < n; i++) { s = 10.f - s; s = 10.f - s; }
        *out = s;
    }"""
# One program for several rules, since a build costs far more than a launch.
_BASIC_OPS_SOURCE = """
    kernel void k(global float *out, float a, float b, float c) {
        out[0] = a != a;
        out[1] = a + 0.0f;
        out[2] = a * b;
        out[3] = fma(a, b, c);
    }"""
_MULTIPLY_ADD_SOURCE = (
    "kernel void k(global float *out, float a, float b, float c) { *out = a * b + c; }"
)
# The square is 1 + 2^-11 + 2^-24. Rounding it drops the last term, and a fused operation keeps it.
_FMA_INPUTS = 1 + 2**-12, 1 + 2**-12, -(1 + 2**-11)
# Expression: its limit in ULPs, and the exact function.
_ULP_LIMITS = {
    "1/x": (2.5, np.reciprocal),
    "sqrt(x)": (3, np.sqrt),
    "exp(x)": (3, np.exp),
    "log(x)": (3, np.log),
    "sin(x)": (4, np.sin),
}


def _run_with_floats(lab: Lab, source: str, options: str, *values: float, count: int = 1) -> Array:
    return lab.run(lab.build(source, options), np.zeros(count, "f4"), *map(np.float32, values))


def _run_basic_ops(lab: Lab, options: str, a: float, b: float = 1, c: float = 0) -> Array:
    return _run_with_floats(lab, _BASIC_OPS_SOURCE, options, a, b, c, count=4)


def _run_chain(lab: Lab, options: str) -> float:
    # A multiple of every vector width: a vectorised loop's remainder would round the sum to 0.
    iteration_count = np.int32(128)
    built = lab.build(_CHAIN_SOURCE, options)
    return float(lab.run(built, np.zeros(1, "f4"), np.float32(1e-30), iteration_count)[0])


def _evaluate_expression(lab: Lab, expression: str, options: str, x: Array) -> Array:
    source = f"""
        kernel void k(global float *out, global float *in) {{
            float x = in[get_global_id(0)];
            out[get_global_id(0)] = {expression};
        }}"""
    return lab.run(lab.build(source, options), np.zeros_like(x), x, global_size=x.size)


def _require_full_profile(lab: Lab) -> None:
    lab.need(lab.info.profile == "FULL_PROFILE", "the embedded profile has looser limits")


@rule("math.no-reassociation", _ULPS_URL)
def check_no_reassociation(lab: Lab) -> Judgement:
    """With no options each subtraction is rounded, so 10 - (10 - 1e-30) is 0, in a loop too."""
    lab.need("ROUND_TO_NEAREST" in lab.info.single_fp_config, "rounds towards zero")
    value = _run_chain(lab, "")
    return lab.required(value == 0, f"gives {value:.3g}", "0")


@rule(
    "math.reassociation",
    _OPTIONS_URL,
    force="permitted",
    cases=[_UNSAFE_MATH, "-cl-fast-relaxed-math"],
)
def check_reassociation(lab: Lab, option: str) -> Judgement:
    """Unsafe math may break IEEE 754, and so may cancel the subtractions in 10 - (10 - x)."""
    return lab.allowed("cancels them" if _run_chain(lab, option) else "same value")


@rule(
    "math.nan",
    C_SPEC_URL + "inf-nan-and-denormalized-numbers",
    cts="relationals/relational_isnotequal",
)
def check_nan(lab: Lab) -> Judgement:
    """With no options a NaN is unequal to itself."""
    lab.need("INF_NAN" in lab.info.single_fp_config, "no NaNs")
    is_unequal = _run_basic_ops(lab, "", np.nan)[0]
    return lab.required(is_unequal, f"x != x gives {is_unequal:g}", "1")


@rule("math.nan-ignored", _OPTIONS_URL, force="permitted", cases=[_FINITE_MATH, _UNSAFE_MATH])
def check_nan_ignored(lab: Lab, option: str) -> Judgement:
    """These options let the compiler assume valid numbers, and so drop a test for NaN."""
    return lab.allowed(
        "keeps the test" if _run_basic_ops(lab, option, np.nan)[0] else "drops the test"
    )


@rule("math.signed-zero", _OPTIONS_URL, cases=["no options", _FINITE_MATH])
def check_signed_zero(lab: Lab, option: str) -> Judgement:
    """-0.0 + 0.0 is +0.0, so x + 0.0 is not x, even under finite math."""
    total = _run_basic_ops(lab, option.replace("no options", ""), -0.0)[1]
    return lab.required(not np.signbit(total), f"gives {total}", "+0.0")


@rule("math.signed-zero-ignored", _OPTIONS_URL, force="permitted")
def check_signed_zero_ignored(lab: Lab) -> Judgement:
    """-cl-no-signed-zeros lets the compiler turn x + 0.0 into x."""
    return lab.allowed(f"gives {_run_basic_ops(lab, '-cl-no-signed-zeros', -0.0)[1]}")


@rule("math.contraction", _PRAGMA_URL, force="permitted")
def check_contraction(lab: Lab) -> Judgement:
    """With no options at all, a*b + c may be rounded once instead of twice."""
    return lab.allowed(
        "fuses"
        if _run_with_floats(lab, _MULTIPLY_ADD_SOURCE, "", *_FMA_INPUTS)[0]
        else "does not fuse"
    )


@rule("math.contraction-off", _PRAGMA_URL, cts="contractions/contractions_float_0")
def check_contraction_off(lab: Lab) -> Judgement:
    """Under #pragma OPENCL FP_CONTRACT OFF, a*b + c is rounded twice."""
    [value] = _run_with_floats(
        lab, f"#pragma OPENCL FP_CONTRACT OFF\n{_MULTIPLY_ADD_SOURCE}", "", *_FMA_INPUTS
    )
    return lab.required(value == 0, "fuses" if value else "does not fuse", "0, as when not fused")


@rule("math.fma", _ULPS_URL, cts="math_brute_force/fma")
def check_fma(lab: Lab) -> Judgement:
    """The fma function rounds once, whatever the hardware."""
    return lab.gives(float(_run_basic_ops(lab, "", *_FMA_INPUTS)[3]), 2**-24)


@rule(
    "math.denormals",
    API_SPEC_URL + "CL_DEVICE_SINGLE_FP_CONFIG",
    cts="compiler/options_denorm_cache",
)
def check_denormals(lab: Lab) -> Judgement:
    """A device that claims CL_FP_DENORM keeps float denormals when no option is given."""
    lab.need("DENORM" in lab.info.single_fp_config, "does not claim them")
    if _run_basic_ops(lab, "", 1e-30, 1e-10)[2]:
        return lab.required(True, "keeps them", "1e-40")
    return lab.contested(
        "flushes them: the language allows that, the Khronos test does not", "1e-40"
    )


@rule("math.denormals-flushed", API_SPEC_URL + "math-intrinsics-options", force="permitted")
def check_denormals_flushed(lab: Lab) -> Judgement:
    """-cl-denorms-are-zero is a hint, which the compiler may ignore."""
    product = _run_basic_ops(lab, "-cl-denorms-are-zero", 1e-30, 1e-10)[2]
    return lab.allowed("keeps them" if product else "flushes them")


@rule("math.accuracy", _ULPS_URL, cts="math_brute_force", cases=list(_ULP_LIMITS))
def check_accuracy(lab: Lab, expression: str) -> Judgement:
    """With no options each function stays within its limit in ULPs (tried at 512 points)."""
    _require_full_profile(lab)
    limit, function = _ULP_LIMITS[expression]
    x = np.geomspace(1e-3, 80, 512, dtype="f4")
    errors = ulps(_evaluate_expression(lab, expression, "", x), function(x.astype("f8")))
    lab.add_evidence(f"the worst error is at x = {x[errors.argmax()]}")
    return lab.required(errors.max() <= limit, f"{errors.max():.1f} ULP", f"at most {limit} ULP")


@rule(
    "math.relaxed-accuracy",
    C_SPEC_URL + "table-float-ulp-relaxed",
    since="2.0",
    cts="math_brute_force/sin",
)
def check_relaxed_accuracy(lab: Lab) -> Judgement:
    """Even fast math has limits from OpenCL C 2.0 on: sin is within 2^-11 between -pi and pi."""
    _require_full_profile(lab)
    x = np.linspace(-3.14, 3.14, 512, dtype="f4")
    options = f"-cl-std={lab.info.languages[-1]} -cl-fast-relaxed-math"
    error = np.abs(_evaluate_expression(lab, "sin(x)", options, x) - np.sin(x.astype("f8"))).max()
    return lab.required(error <= 2**-11, f"off by {error:.0e}", "at most 2^-11, or 4.9e-04")
