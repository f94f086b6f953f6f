"""Student answers to test the checkers with. For each exercise: a correct one, then wrong ones.

An attempt is a whole cell, or (old, new, ...) replacements in the notebook's own answer. Each wrong
one is paired with a fragment of its grade, formatted as "MESSAGE\\nexpected=...\\nactual=...\\n".
"""

ATTEMPTS = {
    "00_your_drivers": {
        "survivor": [
            "unchanged_value = 3 * 2**-20",
            ("unchanged_value = 0.3", "actual=0.3000002"),
            ("unchanged_value = 2.5", "between 0 and 1"),
            ("unchanged_value = 1e-60", "between 0 and 1"),
            ("unchanged_value = '0.25'", "a number"),
        ],
        "reverse": [
            ("out[get_global_size(0) - 1 - i] = x[i]", "out[i] = x[get_global_size(0) - i - 1]"),
            (("out[get_global_size(0) - 1 - i] = x[i]", "out[i] = 3 - i"), "[3, 2, 1, 0, -1]"),
            (("- 1 - i", "- i"), "a kernel that runs"),
            (("get_global_size(0) - 1", "4"), "a kernel that runs"),
            (("    out[", "    if (i) out["), "unwritten"),
            (("size_t i", "i"), "undeclared"),
        ],
        "launch": [
            ("np.empty_like(x)", "np.zeros(len(x), 'i4')", "READ_ONLY", "READ_WRITE"),
            (("cl.enqueue_copy(queue, out, out_buffer)", "out[:] = x"), "out: ["),
            (("x.shape", "(1,)"), "out: ["),
            (("return out", "return out_buffer"), "an array of 4 elements"),
            (("kernel.set_args(x_buffer, out_buffer)", ""), "INVALID_KERNEL_ARGS"),
        ],
    },
    "01_option_propagation": {
        "doubled": [
            "stored_value = 3 + 4 * 2",
            ("stored_value = 14", "11"),
            ("stored_value = 7", "11"),
            ("stored_value = '3+4 * 2'", "a whole number"),
        ],
        "portable": [
            "options = ' -D TILE=0x10  -cl-opt-disable'",
            ("options = '-cl-opt-disable -D TILE'", "out: [1]"),
            ("options = '-cl-opt-disable -DTILE=16'", "-DTILE=16"),
            ("options = '-O0 -D TILE=16'", "-O0"),
            ("options = '-D TILE=16'", "no other option"),
            ("options = '-cl-opt-disable -cl-mad-enable -D TILE=16'", "-cl-mad-enable"),
        ],
        "linked": [
            ("(main, helper)]", "(helper, main)], ''"),
            (("text, options", "text"), "0 in main and 0 in helper"),
            (("text, options", "text, options * (text == main)"), "41 in main and 0 in helper"),
            (("text, options", "text, '-D N=41'"), "N is 977"),
            (("return ", ""), "returned None"),
        ],
        "rule": [
            ("*out = NAME;", "*out = X + 1;", '-D NAME"', '-D X"', "value == 1", "value == 2"),
            (('-D NAME"', '-D NAME=1"'), "expected=violates"),
            (("value == 1", "value == 0"), "expected=conforms"),
            (("value == 1", "value != 0"), "NAME is 2"),
            (("[value] = lab.ints(built)", "value = 1"), "expected=violates"),
            (('-D NAME"', '-D NAME="'), "expected=conforms"),
        ],
    },
    "02_unsafe_math": {
        "permissions": [
            "options = '-cl-no-signed-zeros  -cl-finite-math-only'",
            (
                "options = '-cl-finite-math-only, -cl-no-signed-zeros'",
                "actual=-cl-finite-math-only,",
            ),
            ("options = '-cl-fast-relaxed-math'", "expected=no other"),
            ("options = '-cl-finite-math-only'", "-0.0"),
            ("options = '-cl-unsafe-math-optimizations'", "nan"),
        ],
        "step": [
            "step_statement = 's *= 1.f - s;'",
            ("step_statement = 's = s * s;'", "expected=2\nactual=1"),
            ("step_statement = 's = 0.5f * s + 1.f;'", "not linear"),
            ("step_statement = 's = s * s * 0.5f;'", "pure product"),
            ("step_statement = 's = s * s + 1.f;'", "actual=inf"),
            ("step_statement = 's = sin(s) + 1.f;'", "actual=s = sin(s)"),
        ],
        "nan_finder": [
            ("(bits[i] & 0x7fffffff) > 0x7f800000", "bits[i] << 1 > 0xff000000u"),
            (("> 0x7f8", ">= 0x7f8"), "infinity"),
            (("(bits[i] & 0x7fffffff)", "(int)bits[i]"), "sign bit"),
            (("> 0x7f800000", "== 0x7fc00000"), "other fractions"),
            (("(bits[i] & 0x7fffffff) > 0x7f800000", "isnan(as_float(bits[i]))"), ""),
        ],
    },
    "03_deprecated_apis": {
        "error": [
            "error_name = 'PROFILING_INFO_NOT_AVAILABLE'",
            ("error_name = 'CL_INVALID_OPERATION'", "NOT_AVAILABLE"),
            ("error_name = 'CL_SUCCESS'", "NOT_AVAILABLE"),
            ("error_name = -7", "the name of an error"),
        ],
        "policy": [
            ("version > (1, 0)", "version != (1, 0)"),
            (
                ("    if version", "    if version == (1, 0): return 'FAIL'\n    if version"),
                "works",
            ),
            (("version > (1, 0) and ", ""), "1.0 device that refuses"),
            (("version > (1, 0)", "version[0] > 1"), "1.1 device"),
            ((', "gives another error"', ","), "another error"),
            ((', "crashes": "CRASH"', ""), "crashes"),
        ],
        "timed": [
            ("event.wait()", "queue.finish()", "queue, event", "[queue, event]"),
            ((", properties=PROFILING", ""), "expected=True\nactual=False"),
            (("(global_size,)", "(1,)"), "expected=3\nactual=1\n"),
            (("queue, event", "event.profile.end"), "CommandQueue, Event"),
            (("    event.wait()\n", ""), "expected=COMPLETE"),
            (
                ("    event =", "    clspec.entry_point('clSetCommandQueueProperty')\n    event ="),
                "entry_point",
            ),
        ],
    },
    "04_global_capture": {
        "readings": [
            "reported_values = 20, 30, 10",
            ("reported_values = [20, 30, 40]", "[20, 30, 10]"),
            ("reported_values = [20, 40, 40]", "[20, 30, 10]"),
            ("reported_values = 20", "a list"),
        ],
        "feed": [
            ("return total.item()", "return total"),
            (("np.int32(value)", "np.int32(values[0])"), "total * 3 + x"),
            (("return total.item()", "return sum(values)"), "total * 3 + x"),
            (("cl.enqueue_copy(queue, total, buffer)", "queue.finish()"), "[0]"),
            (("np.int32(value)", "value"), "actual=LogicError"),
        ],
        "random": [
            ("out[i] = seeds[i] >> 16", "out[i] = seeds[i] / 65536"),
            (("seeds[i] =", "uint s =", "seeds[i] >>", "s >>"), "seeds: ["),
            (("seeds[i] * ", "1 * "), "out: ["),
            (("seeds[i] * ", "seeds[0] * "), "4 work-items"),
        ],
    },
    "05_optional_features": {
        "gate": [
            "failed_stage = 'Launch'",
            ("failed_stage = 'build'", "launch"),
            ("failed_stage = 'kernel creation'", "launch"),
            ("failed_stage = 'none'", "launch"),
        ],
        "choice": [
            ("global_size % size == 0", "not global_size % size"),
            ("def choose_group_size(device, *_): return device.info.max_work_group_size", "tuned"),
            ((" and global_size % size == 0", ""), "120 work-items"),
            (("size <= limit", "size < limit"), "tuned"),
            ((", default=None", ""), "actual=ValueError"),
        ],
        "guard": [
            ("#ifdef cl_acme_turbo", "#if defined(cl_acme_turbo)"),
            (
                "TURBO = 'kernel void modest(global int *out) { *out = 7; } // acme_turbo_t'",
                "picky",
            ),
            (("#ifdef cl_acme_turbo", "#if 0"), "picky"),
            (("#ifdef cl_acme_turbo", "#ifdef acme_turbo_t"), "picky"),
            (("acme_turbo_t", "int"), "uses acme_turbo_t"),
            (("#ifdef cl_acme_turbo", "#ifndef cl_acme_turbo"), "modest"),
            (("#endif\n", "#else\n", "7; }\n", "7; }\n#endif\n"), "modest"),
        ],
        "largest": [
            (
                "maximum = max(maximum, scratch[i])",
                "if (scratch[i] > maximum) maximum = scratch[i]",
            ),
            (("maximum = scratch[0]", "maximum = 0", "i = 1", "i = 0"), "3 work-groups"),
            (("x[get_global_id(0)]", "x[lid]"), "2 work-groups"),
            (("barrier(CLK_LOCAL_MEM_FENCE);", ""), ""),
            (("get_group_id(0)", "0"), ""),
            (("i < get_local_size(0)", "i < (get_local_size(0) & ~3)"), "work-groups of 7"),
        ],
    },
    "07_whose_bug": {
        "causes": [
            ('"race"', '"Race"'),
            (('"race"', '"driver"'), "Kernel A"),
            (('"divergent barrier"', '"race"'), "Kernel D"),
            (('"native"', '"rounding"'), "Kernel E"),
            (('"divergent barrier"', '"divergent"'), "one of"),
            ("causes = 'race'", "a dictionary"),
        ],
        "tolerance": [
            "def is_acceptable(actual, exact):\n"
            "    return np.allclose(actual, exact, 0, abs(exact).max() / 1e4)",
            ("def is_acceptable(actual, exact): return np.allclose(actual, exact)", "near 0"),
            ("def is_acceptable(actual, exact): return abs(actual - exact).max() < 1e-5", "1e-12"),
            (("np.abs(actual - exact).max()", "np.abs(actual - exact).mean()"), "too large"),
            (("np.abs(exact).max()", "exact.max()"), "-1e+12"),
            (("np.abs(exact).max()", "abs(exact.mean())"), "from -1 to 1"),
            (("np.abs(actual - exact)", "(actual - exact)"), "too small"),
            (("np.abs(actual - exact).max()", "np.nanmax(abs(actual - exact))"), "NaN"),
        ],
        "totals": [
            ("lid >= step ? sums[lid - step] : 0", "lid < step ? 0 : sums[lid - step]"),
            (("0;\n        barrier(CLK_LOCAL_MEM_FENCE);", "0;"), ""),
            (("addend;\n        barrier(CLK_LOCAL_MEM_FENCE);", "addend;"), "no race"),
            (("step < get_local_size(0)", "step <= lid"), ""),
            (("step *= 2", "step += 1"), "x: ["),
        ],
    },
    "option_propagation": {
        "link_level": [
            "kernel_names = 'a'",
            ("kernel_names = 'ABCD'", "expected=A\n"),
            ("kernel_names = 'A, D'", "expected=A\n"),
            ("kernel_names = ''", "none"),
        ],
        "environment": [
            ('"-cl-mad-enable"', '" -cl-mad-enable "'),
            (("APPEND_", ""), "kernel A"),
            (("APPEND_", "", '"-cl-mad', '"-cl-opt-disable -cl-mad'), "kernel B"),
            ("variables = {}", "kernel A"),
        ],
        "same": [
            "def has_same_images(a, b): return all(a.count(x) == b.count(x) for x in a + b)",
            ("def has_same_images(a, b): return a == b", "another order"),
            ("def has_same_images(a, b): return {*map(str, a)} == {*map(str, b)}", "listed twice"),
            (
                "def has_same_images(a, b): return len(a) == len(b) and all(x in b for x in a)",
                "another image",
            ),
        ],
    },
    "global_capture": {
        "host": [
            "host_limit = 31 - 1",
            ("host_limit = 31", "30"),
            ("host_limit = 0", "30"),
            ("host_limit = 'an error'", "a whole number"),
        ],
        "capture": [
            "capture = '[out, member = this->member]'",
            ("capture = '[=, this]'", "-1"),
            ("capture = '[=, member = 6]'", "4711"),
            ("capture = 'member = member'", "a capture list"),
        ],
        "declaration": [
            ("malloc_shared", "malloc_host"),
            (("malloc_shared", "malloc_device"), "only kernels"),
            ("declaration = 'int* counter = new int;'", "only the host"),
            ("declaration = 'int counter;'", "error"),
        ],
    },
    "optional_features": {
        "error": [
            "error_name = 'sycl::errc::kernel_not_supported'",
            ("error_name = 'errc::nd_range'", "kernel_not_supported"),
            ("error_name = 'errc::build'", "kernel_not_supported"),
            ("error_name = -54", "a string"),
        ],
        "neighbour": [
            "outcome = 'build'",
            ("outcome = 'ran'", "expected=build"),
            ("outcome = 'errc::kernel_not_supported'", "expected=build"),
            ("outcome = 'errc::runtime'", "expected=build"),
        ],
        "guard": [
            "guard = 'std::find(sizes.begin(), sizes.end(), N) != sizes.end()'",
            ("guard = 'N <= 8'", "[4, 8, 16]"),
            ("guard = 'N == 4 || N == 8 || N == 16'", "[64, 32]"),
            ("guard = 'std::binary_search(sizes.begin(), sizes.end(), N)'", "[64, 32]"),
        ],
    },
}
