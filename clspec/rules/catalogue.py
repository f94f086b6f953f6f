"""Load the built-in rules, and run a rule's probe."""

from functools import cache
from importlib import import_module

import pyopencl as cl

from clspec.core.device_info import DeviceInfo
from clspec.rules.lab import Judgement, Lab, NotApplicable
from clspec.rules.rule import Probe, Rule, find_declared_rules
from clspec.worker import serve

#: One module of rules for each lesson, in the lessons' order.
TOPICS = "options", "math", "deprecated", "capture", "features"


@cache
def load_rules() -> dict[str, Rule]:
    """Return the built-in rules, by id."""
    modules = (import_module(f"clspec.rules.{topic}") for topic in TOPICS)
    return {rule.id: rule for module in modules for rule in find_declared_rules(vars(module))}


def run_probe(queue: cl.CommandQueue, probe: str | Probe, info: DeviceInfo) -> Judgement:
    """Run `probe`, a function or the id of a built-in rule, and return its judgement."""
    function = load_rules()[probe].probe if isinstance(probe, str) else probe
    assert function is not None, f"the built-in rule {probe} has no probe"
    try:
        judgement = function(Lab(queue, info))
    except NotApplicable as reason:
        return Judgement("not-applicable", str(reason))
    except Exception as error:
        judgement = Judgement("error", f"{type(error).__name__}: {error}")
    if not isinstance(judgement, Judgement):
        judgement = Judgement("error", "return lab.required(...) or lab.allowed(...) from the rule")
    if judgement.verdict == "error":
        serve.retire_worker()
    return judgement
