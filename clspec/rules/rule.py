"""The rule type: a probe function and its metadata."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from clspec.rules.lab import Judgement, Lab

API_SPEC_URL = "https://registry.khronos.org/OpenCL/specs/unified/html/OpenCL_API.html#"
C_SPEC_URL = "https://registry.khronos.org/OpenCL/specs/unified/html/OpenCL_C.html#"

type Verdict = Literal[
    "conforms", "allowed", "not-applicable", "contested", "violates", "crash", "timeout", "error"
]
type Force = Literal["required", "permitted", "implementation-defined", "undefined", "not stated"]
#: From `Lab` to `Judgement`. msgspec evaluates `Rule`'s annotations, so it cannot name them.
type Probe = Callable[[Any], Any]


@dataclass(frozen=True)
class Rule:
    """An `id` is "topic.name", or "topic.name:case" in a family.

    `since` is the first OpenCL version that the rule applies to. `cts` names the Khronos
    conformance test that covers it. A rule loaded from a report has no `probe`.
    """

    id: str
    text: str
    url: str = ""
    since: str = "1.0"
    force: Force = "required"
    cts: str = ""
    probe: Probe | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.id

    @property
    def topic(self) -> str:
        return self.id.partition(".")[0]

    @property
    def family(self) -> str:
        return self.id.partition(":")[0]

    @property
    def case(self) -> str:
        return self.id.partition(":")[2]


class Rules(tuple[Rule, ...]):
    """The result of the `rule` decorator: one rule, or one for each case."""


def find_declared_rules(namespace: Mapping[str, object]) -> list[Rule]:
    """Return the rules declared in `namespace`, such as a module's globals."""
    return [rule for value in namespace.values() if isinstance(value, Rules) for rule in value]


def rule(
    id: str,
    url: str = "",
    *,
    since: str = "1.0",
    force: Force = "required",
    cts: str = "",
    cases: Iterable[str] | Mapping[str, str] = (),
) -> Callable[[Callable[..., "Judgement"]], Rules]:
    """Decorate `probe(lab)` as a rule. Its docstring states the rule in one sentence.

    With `cases`, declare a family of `probe(lab, case)`. A mapping gives each case its own `since`.
    """
    valid_forces = get_args(Force.__value__)
    if force not in valid_forces:
        raise ValueError(f"force is {force!r}. Use one of: {', '.join(valid_forces)}.")
    since_by_case = dict(cases) if isinstance(cases, Mapping) else dict.fromkeys(cases, since)

    def decorate(probe: Callable[..., "Judgement"]) -> Rules:
        text = " ".join((inspect.getdoc(probe) or "").split())
        if not text:
            raise ValueError(f"Give {probe.__name__} a docstring that states the rule.")
        if not since_by_case:
            return Rules([Rule(id, text, url, since, force, cts, probe)])
        return Rules(
            Rule(f"{id}:{case}", text, url, version, force, cts, _CaseProbe(probe, case))
            for case, version in since_by_case.items()
        )

    return decorate


@dataclass(frozen=True)
class _CaseProbe:
    """The probe of a family, bound to one case."""

    probe: Callable[..., "Judgement"]
    case: str

    def __call__(self, lab: "Lab") -> "Judgement":
        return self.probe(lab, self.case)
