"""Find whether an option, the kernel or the driver is at fault, by experiment.

A new cause is one detector function and one entry in `DETECTORS`.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Unpack

from clspec.analysis.causes import SUSPECT_OPTIONS, Blame, Cause
from clspec.core.concurrency import map_concurrently
from clspec.core.device_info import join_names
from clspec.core.experiment import Experiment, KernelOrHostCode, LaunchOptions, create_experiment
from clspec.core.options import IMPLIED_OPTIONS, join_options, split_flags
from clspec.display.progress import show_progress
from clspec.drivers import registry
from clspec.drivers.device import Device
from clspec.numeric.arrays import Array
from clspec.numeric.differences import ROUNDING, Tolerance, diff
from clspec.runtime.result import Result, run_experiment
from clspec.runtime.simulator import NO_RACE_CHECK_NOTE, run_cell

_RERUN_COUNT = 4
_NO_CONTRACTION_PRELUDE = "#pragma OPENCL FP_CONTRACT OFF"
_UNARY_FUNCTIONS = "cos exp exp2 exp10 log log2 log10 rsqrt sin sqrt tan"
# The parameters and the body of a macro that replaces each native_ and half_ function.
_PRECISE_MACROS = {name: f"(x) {name}(x)" for name in _UNARY_FUNCTIONS.split()} | {
    "powr": "(x, y) powr(x, y)",
    "divide": "(x, y) ((x) / (y))",
    "recip": "(x) (1 / (x))",
}
# PoCL's built-in functions are themselves macros, hence the #undef.
_PRECISE_PRELUDE = "\n".join(
    f"#undef {prefix}{name}\n#define {prefix}{name}{definition}"
    for prefix in ("native_", "half_")
    for name, definition in _PRECISE_MACROS.items()
)


@dataclass
class BlameContext:
    """Why is `experiment` on `device` unreliable, or unlike a variant or a reference?"""

    device: Device
    experiment: Experiment
    #: As in `ResultGrid`.
    variant_tolerance: Tolerance | None = None
    driver_tolerance: Tolerance = ROUNDING
    #: Options that may change the result of `experiment`.
    variant_options: str | None = None
    #: Another driver's result, or the expected arrays.
    reference: Result | dict[str, Array] | None = None
    #: Flags of `experiment` that are suspects too, if it builds without them.
    optional_flags: tuple[str, ...] = ()
    _results: dict[object, Result] = field(default_factory=dict)

    def run_variation(
        self, options: str | None = None, prelude: str = "", device: Device | None = None
    ) -> Result:
        """Run `experiment` with these changes. Another device, if it is a simulator, may sample."""
        device = device or self.device
        options = self.experiment.options if options is None else options
        key = device.name, options, prelude
        if key not in self._results:
            experiment = replace(self.experiment, options=options, prelude=prelude)
            self._results[key] = run_cell(device, experiment, may_sample=device != self.device)
        return self._results[key]

    def run_concurrently(self, jobs: Sequence[tuple[str | None, Device]]) -> list[Result]:
        """Run each (options, device)."""
        return map_concurrently(
            lambda job: self.run_variation(job[0], "", job[1]), jobs, lambda job: job[1].name
        )

    def agree(self, before: Result | dict[str, Array], after: Result) -> bool:
        """Return whether two results are equal within `driver_tolerance`."""
        return not diff(before, after, self.driver_tolerance)

    def list_agreeing_devices(self, result: Result) -> list[str]:
        return [other.device.name for other in self.other_results if self.agree(other, result)]

    @property
    def result(self) -> Result:
        return self.run_variation()

    @property
    def unoptimised_options(self) -> str:
        return join_options(self.experiment.options, "-cl-opt-disable")

    @property
    def simulator(self) -> Device | None:
        candidates = self.device, *registry.devices()
        return next((device for device in candidates if device.info.quirks.is_simulator), None)

    @property
    def simulation(self) -> Result | None:
        return self.run_variation(device=self.simulator) if self.simulator else None

    @property
    def other_results(self) -> list[Result]:
        """The full results of the other drivers that can run the experiment."""
        jobs = [(None, device) for device in registry.devices() if device != self.device]
        results = self.run_concurrently(jobs)
        return [result for result in results if result.ok and result.coverage == "full"]


def blame(
    source: KernelOrHostCode,
    *args: object,
    options: str = "-cl-fast-relaxed-math",
    device: registry.DeviceSelector = None,
    **launch_options: Unpack[LaunchOptions],
) -> Blame:
    """Find which part of `options` changes the output, or what else makes it unreliable.

    The other arguments are those of `run`. The result's `cause` is "options", with the weakest
    `flags` that matter; "race", "varies", "unwritten", "native", "contraction" or "failed", which
    are faults of the kernel; "driver"; "unknown"; or "nothing".
    """
    experiment = create_experiment(source, args, options, **launch_options)
    flags = tuple(flag for flag in split_flags(options) if flag not in SUSPECT_OPTIONS)
    baseline = replace(experiment, options=join_options(*flags))
    context = BlameContext(
        registry.device(device), baseline, variant_options=options, optional_flags=flags
    )
    return find_cause(context)


@show_progress("Looking for the cause…")
def find_cause(context: BlameContext) -> Blame:
    """Return the answer of the first detector that has one."""
    options = context.experiment.options
    jobs = [(options, context.device), (options, context.simulator or context.device)]
    if context.variant_options is not None:  # These two are then needed as well.
        jobs += [
            (context.variant_options, context.device),
            (context.unoptimised_options, context.device),
        ]
    context.run_concurrently([*dict.fromkeys(jobs)])
    if context.result.argument_error:
        raise context.result.argument_error
    for detect in DETECTORS:
        if answer := detect(context):
            return answer
    evidence = _list_caveats(context)
    if context.variant_options is not None and context.device.info.quirks.ignores_math_options:
        evidence += (f"{context.device} ignores the math options. Try another device too.",)
    variant = context.run_variation(context.variant_options)
    return Blame("nothing", context.result, variant, evidence)


def detect_race(context: BlameContext) -> Blame | None:
    races = context.simulation and context.simulation.get_diagnostics("race")
    return Blame("race", context.result, context.result, (*map(str, races),)) if races else None


def detect_invalid_access(context: BlameContext) -> Blame | None:
    simulation = context.simulation
    if context.result.ok and simulation and simulation.get_diagnostics("invalid-access"):
        return Blame("failed", context.result, simulation)
    return None


def detect_variation(context: BlameContext) -> Blame | None:
    results = dict.fromkeys([context.result, context.run_variation(context.variant_options)])
    for first in [result for result in results if result.ok] * _RERUN_COUNT:
        rerun = run_experiment(context.device, first.experiment)
        if not diff(first, rerun, context.variant_tolerance):
            continue
        # Miscompiled code may vary too, if it reads memory that the source does not.
        for result in [] if context.experiment.may_use_atomics else [context.result, first]:
            suspect = replace(context, experiment=result.experiment, reference=None)
            if answer := detect_miscompilation(suspect):
                return answer
        return Blame("varies", first, rerun)
    return None


def detect_miscompilation(context: BlameContext) -> Blame | None:
    """In a miscompiled kernel, an option's effect and an unwritten output are only symptoms."""
    if context.agree(context.run_variation(context.unoptimised_options), context.result):
        return None
    answer = detect_corrective_edit(context)
    return answer if answer and answer.cause == "driver" else None


def detect_option_effect(context: BlameContext) -> Blame | None:
    if context.variant_options is None:
        return None
    context.result.raise_unless_ok()
    return _find_weakest_flags(context, context.variant_options)


def detect_optional_flag_effect(context: BlameContext) -> Blame | None:
    """A flag such as -D is a suspect too, if the program runs without it."""
    flags = context.optional_flags
    if not flags:
        return None
    required = [
        flag
        for flag in flags
        if not context.run_variation(" ".join(other for other in flags if other != flag)).ok
    ]
    minimal = context.run_variation(" ".join(required))
    if not minimal.ok:
        return None
    return _find_weakest_flags(replace(context, experiment=minimal.experiment), " ".join(flags))


def detect_unwritten_output(context: BlameContext) -> Blame | None:
    evidence = (*map(str, context.result.get_diagnostics("unwritten")),)
    return Blame("unwritten", context.result, context.result, evidence) if evidence else None


def detect_corrective_edit(context: BlameContext) -> Blame | None:
    """Find the edit that moves the result by more than rounding, and to any reference."""
    result = context.result
    if result.status == "build-error" and context.variant_options is None:
        return None
    edits: dict[Cause, str] = {"native": _PRECISE_PRELUDE, "contraction": _NO_CONTRACTION_PRELUDE}
    if not (
        context.experiment.host_code or re.search("native_|half_", context.experiment.build.text)
    ):
        del edits["native"]

    def is_correction(edited: Result, prelude: str) -> bool:
        if not edited.ok or context.agree(edited, result):
            return False
        target = context.reference
        if isinstance(target, Result):
            target = context.run_variation(None, prelude, target.device)
        elif target is None:  # Any edit may change a miscompiled result, so it must be confirmed.
            target = context.run_variation(context.unoptimised_options, prelude)
        return context.agree(target, edited)

    for cause, prelude in edits.items():
        if result.ok and is_correction(edited := context.run_variation(None, prelude), prelude):
            return Blame(cause, edited, result)
    unoptimised = context.run_variation(context.unoptimised_options)
    return _assess_optimiser(context, unoptimised) if is_correction(unoptimised, "") else None


def detect_reference_fault(context: BlameContext) -> Blame | None:
    """It may be the other driver that is wrong."""
    if not isinstance(context.reference, Result):
        return None
    swapped = replace(context, device=context.reference.device, reference=context.result)
    return detect_corrective_edit(swapped)


def detect_failure(context: BlameContext) -> Blame | None:
    return None if context.result.ok else Blame("failed", context.result, context.result)


def detect_unexplained_difference(context: BlameContext) -> Blame | None:
    result = context.result
    others = context.other_results
    agreeing = context.list_agreeing_devices(result)
    reference = context.reference
    if reference is None:
        if agreeing or not others:
            return None
        reference = others[0]
    label = f"{reference.device} gives" if isinstance(reference, Result) else "expected"
    remark = "No other driver gives this result"
    if agreeing:
        remark = f"The result is the same on {join_names(agreeing)}"
        if not isinstance(reference, Result):
            remark += ", so check the kernel and the expected values"
    lines = diff(reference, result, context.driver_tolerance).describe(label)
    return Blame("unknown", result, result, (f"{remark}.", *lines))


def detect_contraction(context: BlameContext) -> Blame | None:
    """Unlike `detect_corrective_edit`, this reports a change in any bit."""
    unfused = context.run_variation(None, _NO_CONTRACTION_PRELUDE)
    if unfused.ok and diff(unfused, context.result):
        return Blame("contraction", unfused, context.result)
    return None


#: In order of precedence. The first three make any comparison of results meaningless.
DETECTORS = [
    detect_race,
    detect_invalid_access,
    detect_variation,
    detect_miscompilation,
    detect_option_effect,
    detect_optional_flag_effect,
    detect_unwritten_output,
    detect_corrective_edit,
    detect_reference_fault,
    detect_failure,
    detect_unexplained_difference,
    detect_contraction,
]


def _find_weakest_flags(context: BlameContext, variant_options: str) -> Blame | None:
    """Find the weakest flags of `variant_options` that still change the result."""
    baseline = context.result
    variant = context.run_variation(variant_options)
    tolerance = context.variant_tolerance
    if not diff(baseline, variant, tolerance):
        return None
    baseline_flags = split_flags(context.experiment.options)
    variant_flags = split_flags(variant_options)
    common = [flag for flag in variant_flags if flag in baseline_flags]
    flags = _sort_by_strength(flag for flag in variant_flags if flag not in baseline_flags)
    # Replace each flag with those that it implies, for as long as the outcome still changes.
    for flag in [*SUSPECT_OPTIONS, *(flag for flag in flags if flag not in SUSPECT_OPTIONS)]:
        candidates = dict.fromkeys([*flags, *IMPLIED_OPTIONS.get(flag, ())])
        weaker = _sort_by_strength(other for other in candidates if other != flag)
        if flag in flags and weaker:
            result = context.run_variation(join_options(*common, *weaker))
            if result.ok == variant.ok and diff(baseline, result, tolerance):
                flags = weaker
    weakest = context.run_variation(join_options(*common, *flags))
    # If the variant adds no flag, what it omits is the cause.
    flags = flags or tuple(flag for flag in baseline_flags if flag not in variant_flags)
    evidence = *map(str, baseline.get_diagnostics("unwritten")), *_list_caveats(context)
    is_complete = not diff(weakest, variant, tolerance)
    return Blame(
        "options" if weakest.ok else "failed", baseline, weakest, evidence, flags, is_complete
    )


def _sort_by_strength(flags: Iterable[str]) -> tuple[str, ...]:
    """Flags that are not standard suspects come first, in their given order."""
    ranks = {flag: rank for rank, flag in enumerate(SUSPECT_OPTIONS, 1)}
    return tuple(sorted(flags, key=lambda flag: ranks.get(flag, 0)))


def _assess_optimiser(context: BlameContext, unoptimised: Result) -> Blame:
    """The cause is "driver" only if another driver and the simulator both clear the kernel."""
    agreeing = context.list_agreeing_devices(unoptimised)
    evidence = ["With -cl-opt-disable, the same driver gives the unoptimised value."]
    if agreeing:
        evidence.append(f"That value is also the result on {join_names(agreeing)}.")
    else:
        evidence.append("No other driver confirms that value.")
    cause: Cause = "unknown"
    simulation = context.simulation
    if simulation and simulation.race_checked:
        extent = "" if simulation.coverage == "full" else " in the two work-groups that it sampled"
        evidence.append(f"{simulation.device} finds no race and no invalid access{extent}.")
        if _reads_uninitialised_variable(simulation):
            evidence.append("But the result depends on an uninitialised variable.")
        elif agreeing:
            cause = "driver"
    return Blame(cause, unoptimised, context.result, (*evidence, *_list_caveats(context)))


def _reads_uninitialised_variable(simulation: Result) -> bool:
    """With this option, Oclgrind's clang fills each uninitialised variable with a pattern."""
    experiment = simulation.experiment
    is_sample = simulation.coverage != "full"
    options = join_options(experiment.options, "-ftrivial-auto-var-init=pattern")
    filled = run_experiment(
        simulation.device, replace(experiment, options=options), is_sample=is_sample
    )
    if is_sample:  # A sample's outputs were dropped, so it is run again.
        simulation = run_experiment(simulation.device, experiment, is_sample=True)
    return filled.ok and bool(diff(simulation, filled))


def _list_caveats(context: BlameContext) -> tuple[str, ...]:
    return () if context.simulation and context.simulation.race_checked else (NO_RACE_CHECK_NOTE,)
