"""Benchmarks, and the finding that `clspec.audit` must give for each on PoCL."""

from typing import NamedTuple

FAST_MATH = "-cl-fast-relaxed-math"


class Benchmark(NamedTuple):
    source: str
    flops_per_repeat: int | None = None
    options: str = ""


def generate_loop(body, declarations="float s = x;", output="s"):
    return f"""kernel void k(global float *data, int repeats) {{
        float x = data[get_global_id(0)]; {declarations}
        for (int i = 0; i < repeats; i++) {{ {body} }}
        data[get_global_id(0)] = {output};
    }}"""


def generate_integer_loop(body):
    return generate_loop(body, "uint n = as_uint(x);", "n")


def generate_chains(initial_values, output):
    """Return a loop with one independent dependency chain, s0, s1..., for each initial value."""
    body = "".join(f"s{n} = s{n} * s{n} - 1.3f;" for n in range(len(initial_values)))
    declarations = "".join(f"float s{n} = {value};" for n, value in enumerate(initial_values))
    return generate_loop(body, declarations, output)


SQUARE = "s = s * s - 1.3f;"

# In each group, the cases after "Held out" were not used to tune the audit's thresholds.
KEPT = {
    "logistic map": Benchmark(generate_loop("s = 3.7f * s * (1.f - s);"), 3, FAST_MATH),
    "rotation": Benchmark(
        generate_loop(
            "float t = .6f * a - .8f * b; b = .8f * a + .6f * b; a = t;",
            "float a = x, b = 1;",
            "a + b",
        ),
        6,
    ),
    "newton": Benchmark(generate_loop("s = .5f * (s + (x + i) / s);", "float s = 1;"), 4),
    "identical chains": Benchmark(generate_chains(["x"] * 3, "s0 + s1 + s2"), 6),
    "henon map": Benchmark(
        generate_loop(
            "float t = 1.f - 1.4f * a * a + b; b = .3f * a; a = t;", "float a = x / 9, b = 0;", "a"
        ),
        5,
    ),
    "horner": Benchmark(generate_loop("s = ((s * .1f - .3f) * s + .2f) * s + .5f;"), 6, FAST_MATH),
    "four lanes": Benchmark(
        generate_loop(
            "v = v * v - 1.2f;", "float4 v = x * (float4)(.1f, .2f, .3f, .4f);", "dot(v, v)"
        ),
        8,
        FAST_MATH,
    ),
    "continued fraction": Benchmark(generate_loop("s = 1.f / (s + x + 1.f);"), 3),
    "square root": Benchmark(generate_loop("s = sqrt(s + x);"), 2),
    "strict sum": Benchmark(generate_loop("s += x;"), 1),
    # Held out.
    "mandelbrot": Benchmark(
        generate_loop(
            "float t = a * a - b * b - .1f; b = 2.f * a * b + .2f; a = t;",
            "float a = x / 2, b = 0;",
            "a + b",
        ),
        options=FAST_MATH,
    ),
    "pendulum": Benchmark(
        generate_loop("w -= .01f * (s - s * s * s * .16f); s += .01f * w;", "float s = x, w = 0;"),
        8,
    ),
    "eight lanes": Benchmark(
        generate_loop(
            "v = v - v * v;",
            "float8 v = x * (float8)(.1f, .2f, .3f, .4f, .5f, .6f, .7f, .8f);",
            "dot(v.lo, v.hi)",
        ),
        16,
    ),
    "volatile store": Benchmark(
        generate_loop("s = s * s - 1.1f; ((volatile global float *)data)[get_global_id(0)] = s;"),
        2,
        FAST_MATH,
    ),
}

REDUCED = {
    "one chain of eight": Benchmark(
        generate_chains([f"x + {n}.f / 99" for n in range(8)], "s0"), 16
    ),
    "dead mad": Benchmark(
        generate_loop("s = mad(s, s, -1.3f); t = mad(t, t, -1.3f);", "float s = x, t = -x;"), 4
    ),
    "loop invariant": Benchmark(
        generate_loop("s += (t * u + x * t) / (u + x);", "float s = x, t = x + 1, u = x + 2;"), 6
    ),
    # Held out.
    "two chains of six": Benchmark(
        generate_chains([f"x * .{n + 3}f" for n in range(6)], "s1 + s4"), 12
    ),
    "one lane of four": Benchmark(
        generate_loop(
            "v.x = v.x * v.x - 1.2f; u = u * u - 1.2f;", "float2 v = x; float3 u = x / 2;", "v.x"
        ),
        8,
    ),
    "common subexpression": Benchmark(
        generate_loop("s += x * x + x * x + x * x + x * x;"), 8, FAST_MATH
    ),
}

ELIMINATED = {
    "integer sum": Benchmark(generate_integer_loop("n += 3 * i + 1;")),
    "integer counter": Benchmark(generate_integer_loop("n += 2;")),
    "unused result": Benchmark(generate_loop(SQUARE, output="x"), 2),
    "overwritten": Benchmark(generate_loop("s = x * x + 1.f;"), 2),
    "inverse factors": Benchmark(generate_loop("s *= 2.f; s *= .5f;"), 2, FAST_MATH),
    "inverse addends": Benchmark(generate_loop("s += 3.f; s -= 3.f;"), 2, FAST_MATH),
    "never stored": Benchmark(
        generate_loop("t = t * t - 1.1f;", "float t = x, s = x + 1.f;"), 2, FAST_MATH
    ),
    "multiplied by zero": Benchmark(generate_loop(SQUARE, output="x + 0.f * s"), 2, FAST_MATH),
    "dead branch": Benchmark(generate_loop(f"if (repeats < 0) {SQUARE}"), 2),
    # Held out.
    "unused linear steps": Benchmark(
        generate_loop("s = s * .5f + 1.f;" * 4, output="x"), 8, FAST_MATH
    ),
    "divided by itself": Benchmark(generate_loop(SQUARE, output="s / s"), 2, FAST_MATH),
    "negated twice": Benchmark(generate_loop("s = -s; s = -s;"), 2),
}

#: A loop runs, but docs/audit.md excludes its arithmetic from the count, so these are "unsure".
UNCOUNTABLE = {
    "integers: xorshift": Benchmark(
        generate_integer_loop("n ^= n << 13; n ^= n >> 17; n ^= n << 5;")
    ),
    "integers: hash": Benchmark(
        generate_integer_loop("n = (n ^ (n >> 16)) * 0x45d9f3bu + i;"), options=FAST_MATH
    ),
    "integers: folded": Benchmark(generate_integer_loop("n += repeats;" * 64 + "n ^= n >> 3;")),
    "several loops: nested": Benchmark(
        generate_loop(f"for (int j = 0; j < 50; j++) {SQUARE}"), 100, FAST_MATH
    ),
    "several loops: one dead": Benchmark(
        generate_loop(
            SQUARE + "} for (int i = 0; i < repeats; i++) { t *= t;", "float s = x, t = x;"
        ),
        3,
    ),
    "function call: sin": Benchmark(generate_loop("s = sin(s) + x;")),
    # Held out.
    "function call: fmin": Benchmark(
        generate_loop("s = 1.9f * fmin(s, 1.f - s);"), options=FAST_MATH
    ),
    "integers: checksum": Benchmark(
        generate_integer_loop("n = (n >> 1) ^ (0xedb88320u & -(n & 1));")
    ),
}

EARLY_EXIT = Benchmark(generate_loop("s = s * s + 1.f; if (s > 4.f) break;"), 2, FAST_MATH)
INTEGERS_CLAIMED_AS_FLOPS = Benchmark(generate_integer_loop("n = n * n + repeats;" * 64), 128)

BENCHMARKS = KEPT | REDUCED | ELIMINATED | UNCOUNTABLE
EXPECTED_FINDINGS = {
    **dict.fromkeys(KEPT, "kept"),
    **dict.fromkeys(REDUCED, "reduced"),
    **dict.fromkeys(ELIMINATED, "eliminated"),
    **dict.fromkeys(UNCOUNTABLE, "unsure"),
}
