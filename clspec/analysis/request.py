"""A comparison described by command-line words, for both the command and the `%%clspec` cell."""

import argparse
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clspec.analysis.compare import compare
from clspec.analysis.comparison import Comparison
from clspec.analysis.input_syntax import evaluate_input, split_inputs
from clspec.core.diagnostics import ArgumentError
from clspec.core.experiment import DEFAULT_TIMEOUT

LANGUAGE_VARIANTS = "", "-cl-std=CL1.2", "-cl-std=CL2.0", "-cl-std=CL3.0"

_SIZE_KEYWORDS = "global_size", "local_size", "global_offset"
_PLAIN_KEYWORDS = "options", "rtol", "atol", "max_ulps", "kernel", "timeout", "timed"
#: The flag for each keyword of `compare`.
_FLAGS = {name: "--" + name.replace("_", "-") for name in (*_SIZE_KEYWORDS, *_PLAIN_KEYWORDS)}
_FLAGS |= {"expected": "--expected", "variants": "--variant"}


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        metavar="INPUT",
        default=[],
        help="one for each parameter: 3, 1e-7, nan, '[1, 2]', 'range(8)', 'Out(8)', 'Local(64)', "
        "'Sweep(64, -9, 9)', 'Sampler()', 'Same(\"x\")', None or FILE.npy. "
        "With none, it only builds, under each -cl-std",
    )
    add(
        "--variant",
        action="append",
        metavar="OPTIONS",
        help="an option string to try; repeat it. One alone is compared with no options. "
        "The default is -cl-fast-relaxed-math",
    )
    add("--options", default="", help="options for every variant")
    add("--device", action="append", help="a device's name or prefix; repeat it. Default: all")
    add(
        "--expected",
        action="append",
        metavar="NAME=FILE.npy",
        help="an output's expected values, written like an input; repeat it",
    )
    add("--rtol", type=float, metavar="X", help="the relative tolerance, as in numpy")
    add("--atol", type=float, metavar="X", help="the absolute tolerance")
    add("--max-ulps", type=float, metavar="N", help="the tolerance between variants, in ULPs")
    add("--kernel", help="the kernel's name, if there are several")
    for keyword in _SIZE_KEYWORDS:
        add(_FLAGS[keyword], metavar="N[,N[,N]]")
    add("--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS")
    add("--timed", action="store_true", help="show each kernel's time")
    add("--blame", action="store_true", help="also find the first problem's cause")
    add("--save", type=Path, metavar="DIRECTORY", help="write a bug report there")


def parse_compare_arguments(
    parser: argparse.ArgumentParser, words: list[str]
) -> argparse.Namespace:
    """Values here often start with a dash, which argparse alone would take for a flag."""
    escaped: list[str] = []
    for word in words:
        previous = escaped[-1] if escaped else ""
        is_open = sum(map(previous.count, "[(")) > sum(map(previous.count, "])"))
        if previous in ("--variant", "--options"):
            escaped[-1] += f"={word}"
        elif is_open and re.match(r"[\w=,]*[\[(]", previous):
            escaped[-1] += f" {word}"  # A list that the shell split at its spaces.
        elif re.match("-cl-|-[DIw]", word):
            raise ValueError(
                f"{word} is a compiler option. Write --variant {word}, or use --options."
            )
        else:
            escaped.append(f" {word}" if re.match(r"(?i)-(\d|\.\d|inf|nan)", word) else word)
    return parser.parse_intermixed_args(escaped)


class CompareRequest(NamedTuple):
    """The arguments of `compare`. `input_texts` are the `args` as they were written."""

    source: str | Path
    input_texts: list[str]
    args: list[object]
    keywords: dict[str, Any]
    variants: Sequence[str]
    devices: Sequence[str] | None

    def run_comparison(self) -> Comparison:
        """Call `compare`. An invalid argument is reported by its flag, or by the input's text."""
        try:
            grid = compare(
                self.source,
                *self.args,
                variants=self.variants,
                devices=self.devices,
                **self.keywords,
            )
        except ArgumentError as error:
            subject, reason = error.args
            if error.index is not None:
                raise ValueError(
                    f"The input `{self.input_texts[error.index]:.80}` does not fit {error}"
                ) from None
            raise ArgumentError(_FLAGS.get(subject, subject), reason) from None
        grid.are_variants_alternatives = self.variants is LANGUAGE_VARIANTS
        return grid


def create_request(
    source: str | Path, arguments: argparse.Namespace, variables: Mapping[str, object]
) -> CompareRequest:
    """Evaluate the parsed `arguments`. Inputs and sizes may use the `variables`."""
    texts = [text for word in arguments.inputs for text in split_inputs(word)]
    is_script = isinstance(source, Path) and source.suffix.lower() == ".py"
    variants = arguments.variant or LANGUAGE_VARIANTS
    if is_script or texts or arguments.global_size:
        variants = arguments.variant or ["-cl-fast-relaxed-math"]
        if len(variants) == 1 and variants[0]:
            variants = ["", *variants]
    keywords = {name: getattr(arguments, name) for name in _PLAIN_KEYWORDS}
    for name in _SIZE_KEYWORDS:
        if size := getattr(arguments, name):
            if re.fullmatch(r"[\dx, ]+", size):
                size = ",".join(re.findall(r"\d+", size))  # Accepts 64x16.
            keywords[name] = evaluate_input(size, variables)
    keywords["expected"] = {}
    for assignment in arguments.expected or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ArgumentError(
                "--expected", "write an output's name, = and values: out=expected.npy."
            )
        keywords["expected"][name] = evaluate_input(text, variables)
    args = [evaluate_input(text, variables) for text in texts]
    return CompareRequest(source, texts, args, keywords, variants, arguments.device)
