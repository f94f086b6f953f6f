"""Run rules on devices."""

import contextlib
import datetime
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from clspec.conformance.findings import FAULTS, Column, Finding
from clspec.conformance.report import Report
from clspec.core.concurrency import map_concurrently, raise_if_cancelled
from clspec.core.driver_logs import rename_source
from clspec.core.experiment import DEFAULT_TIMEOUT
from clspec.display.progress import show_progress
from clspec.display.table import Table
from clspec.drivers.device import Device
from clspec.drivers.pool import retry_in_fresh_worker
from clspec.drivers.process import DriverFailure
from clspec.drivers.registry import DevicesSelector, select_devices
from clspec.rules.catalogue import TOPICS, load_rules, run_probe
from clspec.rules.lab import Judgement
from clspec.rules.rule import Rule, Rules
from clspec.worker.serve import call_user_function

type RuleSelector = str | Rule | Iterable[str | Rule | Rules] | None


def check(
    topics: RuleSelector = None,
    devices: DevicesSelector = None,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    progress: bool = True,
) -> Report:
    """Run rules on `devices`. `topics` are names of topics, ids of rules, or rules of your own."""
    rules = select_rules(topics)
    selected = select_devices(devices)
    pairs = [*product(rules, selected)]
    finished: dict[object, Finding] = {}
    indicator = show_progress(
        lambda: Table((), [], f"Running… {len(finished)} of {len(pairs)} done")
    )
    with indicator if progress else contextlib.nullcontext():
        findings = map_concurrently(
            lambda pair: _run_rule(*pair, timeout),
            pairs,
            lambda pair: pair[1].name,
            finished.setdefault,
        )
    today = str(datetime.date.today())
    columns = (
        Column(
            device.name,
            *device.info.identity,
            today,
        )
        for device in selected
    )
    return Report(tuple(columns), tuple(findings))


def select_rules(topics: RuleSelector, user_rules: Iterable[Rule] = ()) -> list[Rule]:
    """Return each selected rule once. A name may also refer to one of `user_rules`."""
    known = [*load_rules().values(), *user_rules]
    selected: dict[str, Rule] = {}
    for topic in [topics] if isinstance(topics, str | Rule) else topics or TOPICS:
        if isinstance(topic, str):
            rules = [rule for rule in known if topic in (rule.topic, rule.family, rule.id)]
            if not rules:
                names = ", ".join(dict.fromkeys(rule.topic for rule in known))
                raise ValueError(f"No topic or rule {topic!r}. Topics: {names}.")
        elif isinstance(topic, Rule | Rules):
            rules = [topic] if isinstance(topic, Rule) else [*topic]
        else:
            raise TypeError(f"{topic!r} is not a rule. Decorate it with @clspec.rule(...).")
        for rule in rules:
            if not rule.probe:  # It was read from a report.
                rule = load_rules()[rule.id]
            if selected.setdefault(rule.id, rule) is not rule:
                raise ValueError(f"Two rules have the id {rule.id!r}. Give each its own.")
    return [*selected.values()]


def _run_rule(rule: Rule, device: Device, timeout: float) -> Finding:
    """A fault or an error counts only if it recurs in a process that has run nothing else."""

    def create_finding(judgement: Judgement, steps: str = "") -> Finding:
        summary = _remove_directories(judgement.summary)
        evidence = _remove_directories(steps)
        if judgement.verdict not in ("not-applicable", "error"):
            evidence += f"\nexpected: {_remove_directories(judgement.expected or rule.text)}"
        evidence = f"{evidence}\n{judgement.verdict}: {summary}".lstrip()
        return Finding(replace(rule, probe=None), device.name, judgement.verdict, summary, evidence)

    def attempt_rule(fresh: bool) -> Finding:
        # A shipped probe is sent by its id: the worker has the same code, and pickling is slow.
        probe = rule.id if load_rules().get(rule.id) is rule else rule.probe
        try:
            reply = device.run_job(
                call_user_function,
                run_probe,
                probe,
                device.info,
                timeout=timeout,
                is_user_code=True,
                fresh=fresh,
            )
        except DriverFailure as error:
            judgement = Judgement(error.status, error.args[0].message)
            return create_finding(judgement, error.printed + error.log[-300:])
        except Exception as error:
            raise_if_cancelled()
            return create_finding(Judgement("error", f"{type(error).__name__}: {error}"))
        return create_finding(reply.value, reply.printed)

    if device.info.opencl < tuple(map(int, rule.since.split("."))):
        return create_finding(Judgement("not-applicable", f"needs OpenCL {rule.since}"))
    findings = retry_in_fresh_worker(
        attempt_rule, lambda finding: finding.verdict in (*FAULTS, "error") and finding.verdict
    )
    worst = findings[0]
    other_verdict = findings[-1].verdict
    if other_verdict == worst.verdict:
        return worst
    return replace(worst, summary=f"{worst.summary}; at other times {other_verdict}", erratic=True)


def _remove_directories(text: str) -> str:
    """The directories of an absolute path can identify a user or a machine."""
    text = rename_source(text, "kernel.cl")
    return re.sub(r"(?<![\w.)\]*/:])/(?:[\w.+@~-][\w .+@~-]*/)+", "…/", text)
