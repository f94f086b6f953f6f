"""The rules, on real drivers, against the recorded reports, and with injected faults."""

import dataclasses
import functools
import getpass
import os
import re
import socket
import time

import numpy as np
import pytest

import clspec
from clspec.rules.catalogue import TOPICS, load_rules, run_probe
from clspec.rules.lab import STORE_SOURCE, Lab, NotApplicable

FAMILIES = {rule.family: rule for rule in reversed(load_rules().values())}


@functools.cache
def check_all_rules():
    return clspec.check()


def test_built_in_rules_cover_every_topic_and_link_to_the_specification():
    assert len(FAMILIES) >= 60
    assert sum(bool(rule.cts) for rule in FAMILIES.values()) >= 20
    assert {rule.topic for rule in FAMILIES.values()} == set(TOPICS)
    assert all(
        re.match(r"https://registry\.khronos\.org/.*#.", rule.url) for rule in FAMILIES.values()
    )


def test_recorded_reports_are_complete_and_marked():
    recorded = clspec.recorded()
    families = {name.partition("-")[0] for name in recorded.devices}
    assert families == {"nvidia", "intel", "pocl", "oclgrind", "rusticl"}
    assert len(recorded) == len(load_rules()) * len(recorded.devices)
    assert {finding.rule for finding in recorded} == set(load_rules().values())
    assert not [finding for finding in recorded if finding.verdict == "error"]
    for rendered in (recorded.html(), recorded._repr_html_(), recorded.table().markdown()):
        text = re.sub("<.*?>", "", rendered)
        assert all(
            re.search(f"{column.name}.*recorded {column.date}", text) for column in recorded.columns
        )


def test_no_rule_ends_with_an_error(device):
    report = check_all_rules().only(devices=[device.name])
    assert not [
        (finding.rule.id, finding.summary) for finding in report if finding.verdict == "error"
    ]


def test_verdicts_match_the_recording(device):
    recorded = clspec.recorded()
    recorded_versions = {(column.name, column.driver_version) for column in recorded.columns}
    if (device.name, device.info.driver_version) not in recorded_versions:
        reason = (
            f"{device} (driver version {device.info.driver_version}) has no recording. Run: "
            f"clspec check --device {device} --output clspec/conformance/recorded/{device}.json"
        )
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    check_all_rules().only(devices=[device.name]).expect(recorded.only(devices=[device.name]))


def test_only_required_rules_report_violations():
    for finding in (*check_all_rules(), *clspec.recorded()):
        assert finding.verdict != "violates" or finding.rule.force == "required"


def test_report_contains_no_user_host_or_path():
    text = check_all_rules().json() + clspec.recorded().json()
    assert not re.findall(r"(?<![\w:/])/(?:tmp|home|root|usr|opt|var|work)\b", text)
    for name in (socket.gethostname(), getpass.getuser()):
        assert not re.search(rf"[/@]{re.escape(name)}\b", text)


def test_user_defined_rule_gives_a_verdict_for_each_case(fast_device):
    @clspec.rule("mine.store", cases=["7", "8"])
    def check_store(lab, expected):
        """It stores its argument."""
        [value] = lab.run(lab.build(STORE_SOURCE), np.zeros(1, "i4"), np.int32(7))
        return lab.required(value == int(expected), f"stores {value}")

    report = clspec.check(check_store, fast_device)
    assert [finding.verdict for finding in report] == ["conforms", "violates"]
    assert STORE_SOURCE in report["mine.store:8", fast_device].evidence


@pytest.mark.parametrize(
    ("action", "verdict"),
    [
        (lambda lab: 1 / 0, "error"),
        (lambda lab: lab.control(False), "error"),
        (lambda lab: True, "error"),
        (lambda lab: lab.need(False, "no"), "not-applicable"),
        (lambda lab: os.abort(), "crash"),
        (lambda lab: time.sleep(60), "timeout"),
    ],
)
def test_probe_outcome_gives_its_verdict_and_keeps_the_evidence(fast_device, action, verdict):
    def probe(lab):
        """A rule."""
        lab.add_evidence("so far")
        return action(lab)

    [finding] = clspec.check(clspec.rule("mine.end")(probe), fast_device, timeout=1)
    assert (finding.verdict, finding.evidence.splitlines()[0]) == (verdict, "so far")


@pytest.mark.parametrize(
    ("answers", "expected"),
    [("011", ("conforms", False)), ("010", ("violates", True)), ("00", ("violates", False))],
)
def test_violation_is_confirmed_in_fresh_processes(fast_device, tmp_path, answers, expected):
    @clspec.rule("mine.flaky")
    def check_flaky(lab):
        """A rule."""
        run_index = len(list(tmp_path.iterdir()))
        (tmp_path / str(os.getpid())).touch()
        return lab.required(answers[run_index] == "1", "observed")

    [finding] = clspec.check(check_flaky, fast_device)
    assert (finding.verdict, finding.erratic) == expected
    assert len(list(tmp_path.iterdir())) == len(answers)


def make_faulty_lab(queue, info, fault):
    """Return a `Lab` on the real driver, with `fault` injected."""
    lab = Lab(queue, info)

    def wrap(names, wrapper):
        for name in names.split():
            setattr(lab, name, functools.partial(wrapper, getattr(lab, name)))

    def wrap_builds(wrapper):
        wrap(
            "build compile link",
            lambda original, source, options="": wrapper(original, source, options or ""),
        )

    def wrap_outputs(wrapper):
        wrap("run read_int", lambda original, *args, **kwargs: wrapper(original(*args, **kwargs)))

    call_counter = iter(range(100))
    match fault:
        case "adds one to results":
            wrap_outputs(lambda x: x + 1)
        case "returns zeros":
            wrap_outputs(lambda x: x * 0)
        case "negates results":
            wrap_outputs(lambda x: -x)
        case "drops options":
            wrap_builds(lambda original, source, _: original(source, ""))
        case "rejects options":
            wrap_builds(lambda original, source, options: original(source, options and "-cl-nope"))
        case "never fails a build":
            wrap_builds(lambda original, *args: dataclasses.replace(original(*args), code=0))
        case "lacks features":
            wrap_builds(
                lambda original, source, options: original(
                    source.replace("*out = n++", "!"), options
                )
            )
        case "forgets macros":
            wrap_builds(
                lambda original, source, options: original(
                    source.replace("#ifndef", "#ifdef"), options
                )
            )
        case "swallows errors":
            wrap("call", lambda original, *args: 0 * original(*args))
            wrap("create", lambda original, *args: (original(*args)[0], 0))
        case "fails calls":
            wrap("call", lambda original, *args: original(*args) or -5)
            wrap("create", lambda original, *args: (original(*args)[0], -5))
        case "loses times":
            wrap(
                "call",
                lambda original, name, *args: -7 if "Profiling" in name else original(name, *args),
            )
        case "corrupts errors":
            wrap("call", lambda original, *args: original(*args) and -5)
        case "corrupts queries":
            wrap("ask", lambda original, *args: "junk" if isinstance(original(*args), str) else 3)
        case "fails links":
            wrap("link", lambda original, *args: dataclasses.replace(original(*args), code=-17))
        case "refuses link options":
            wrap(
                "link",
                lambda original, parts, options="": dataclasses.replace(
                    original(parts), code=-67 if options else 0
                ),
            )
        case "fails all calls but the first":
            wrap("call", lambda original, *args: -5 if next(call_counter) else original(*args))
        case "pretends to change a queue":
            wrap(
                "call",
                lambda original, name, *args: 0 if "QueueProp" in name else original(name, *args),
            )
        case "leaks -Werror":
            had_werror = []

            def leak_werror(original, source, options):
                built = original(source, options)
                had_werror.append("-Werror" in options)
                return dataclasses.replace(built, code=-11) if any(had_werror[:-1]) else built

            wrap_builds(leak_werror)
        case _:
            raise ValueError(fault)
    return lab


# Each fault, and the rule families that must detect it.
FAULTS = {
    "adds one to results": """options.define options.fast-math-macro options.fast-math-parts
        options.default-language options.language options.rebuild options.binary
        math.no-reassociation math.contraction-off math.fma math.accuracy math.relaxed-accuracy
        capture.scalar capture.queued capture.buffer capture.clone capture.global-persists
        capture.global-not-shared capture.static""",
    "returns zeros": "math.nan math.denormals",
    "negates results": "math.signed-zero",
    "drops options": "options.single-constants options.werror options.read-back",
    "rejects options": "options.standard options.exact-division",
    "never fails a build": "capture.constant options.exact-division features.extension-pragma",
    "lacks features": "features.usable",
    "forgets macros": "features.agree features.extension-macro",
    "swallows errors": """options.rebuild-in-use deprecated.queue-without-profiling
        features.refused features.required-size features.oversized-launch""",
    "fails calls": "deprecated.function deprecated.replacement deprecated.query",
    "loses times": "deprecated.queue-with-profiling",
    "corrupts errors": "capture.missing-argument capture.wrong-size features.uneven-groups",
    "corrupts queries": """options.binary-types capture.global-limit features.mandatory
        features.required-size-query""",
    "fails links": "options.compile-then-link",
    "refuses link options": "options.link",
    "fails all calls but the first": "capture.empty-local",
    "pretends to change a queue": """deprecated.set-queue-property deprecated.set-queue-profiling
        deprecated.set-queue-invalid""",
    "leaks -Werror": "options.not-sticky",
}
# The specification is ambiguous about these, so their worst verdict is `contested`.
CONTESTED_FAMILIES = "math.denormals", "features.extension-pragma"


def run_with_fault(queue, info, rule, fault):
    try:
        return load_rules()[rule].probe(make_faulty_lab(queue, info, fault)).verdict
    except NotApplicable:
        return "not-applicable"


@pytest.mark.parametrize(
    "family", [name for name, rule in FAMILIES.items() if rule.force == "required"]
)
def test_every_required_rule_can_report_a_violation(family):
    """Run the probe on a driver that violates the rule, or else with an injected fault."""
    faults = [fault for fault, families in FAULTS.items() if family in families.split()]
    assert faults, "Add a fault to FAULTS that this rule must detect."
    expected_verdict = "contested" if family in CONTESTED_FAMILIES else "violates"
    verdicts = set()
    for finding in sorted(
        check_all_rules().only([family]), key=lambda finding: finding.verdict != expected_verdict
    ):
        if finding.verdict == expected_verdict:
            return
        device = clspec.device(finding.device)
        supports_version = device.info.opencl >= tuple(map(int, finding.rule.since.split(".")))
        if supports_version and finding.verdict in ("conforms", "allowed", "not-applicable"):
            verdicts |= {
                device.call(run_with_fault, device.info, finding.rule.id, fault) for fault in faults
            }
            if expected_verdict in verdicts:
                return
    assert not verdicts - {"not-applicable"}, f"verdicts are {verdicts} with the faults {faults}"
    pytest.skip("the rule applies to no installed driver")


def test_evidence_ends_with_the_expected_value_and_the_verdict():
    for finding in (*check_all_rules(), *clspec.recorded()):
        if finding.verdict != "not-applicable":
            *_, expected, verdict_line = finding.evidence.splitlines()
            assert verdict_line == f"{finding.verdict}: {finding.summary}" or finding.erratic
            assert re.fullmatch(r"expected: \S.*", expected), finding.evidence
            if finding.verdict in ("conforms", "violates"):
                assert finding.rule.text not in expected, (
                    f"{finding.rule.id} needs its own `expected`"
                )


def run_with_queries(queue, info, rule, changes):
    """Return the verdict of `rule` on the real driver, with `changes` applied to its queries."""
    info = dataclasses.replace(info, queries={**info.queries, **changes})
    return run_probe(queue, rule, info).verdict


def test_reassociation_rule_does_not_apply_when_rounding_towards_zero(fast_device):
    queries = {"single_fp_config": ("ROUND_TO_ZERO",)}
    assert (
        fast_device.call(run_with_queries, fast_device.info, "math.no-reassociation", queries)
        == "not-applicable"
    )


def test_oversized_launch_rule_does_not_apply_when_the_kernel_allows_the_size(cpu):
    queries = {"max_work_group_size": 4}
    assert (
        cpu.call(run_with_queries, cpu.info, "features.oversized-launch", queries)
        == "not-applicable"
    )
