"""What a driver did with an experiment, as plain data."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from clspec.core.diagnostics import Diagnostic, DiagnosticKind, Stage

type Status = Literal["ok", "build-error", "run-error", "crash", "timeout"]


@dataclass(frozen=True, repr=False, eq=False)
class Observation:
    status: Status = "ok"
    #: The last stage that was entered.
    stage: Stage = Stage.BUILD
    #: Set unless the status is "ok".
    failure: Diagnostic | None = None
    #: OpenCL's error code, or 0.
    code: int = 0
    log: str = ""
    printed: str = ""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    #: The outputs that are images of normalised integers, to which a driver rounds floats.
    quantised_outputs: frozenset[str] = frozenset()
    #: Races that the driver reported, and outputs that were never written or were read first.
    diagnostics: tuple[Diagnostic, ...] = ()
    #: Whether the driver ran with race detection.
    race_checked: bool = False
    #: What was not checked, and any other remark for the reader.
    notes: tuple[str, ...] = ()
    #: For host code, a checksum of the data that it uploaded.
    input_checksum: int = 0
    build_seconds: float | None = None
    launch_seconds: float | None = None
    #: Whether no other experiment ran at the same time, so that the times are reliable.
    ran_alone: bool = False

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def error(self) -> str:
        return str(self.failure or "")

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(map(str, self.diagnostics))

    def get_diagnostics(self, kind: DiagnosticKind) -> list[Diagnostic]:
        """Return the diagnostics of this `kind`, including the `failure`."""
        candidates = filter(None, [self.failure, *self.diagnostics])
        return [diagnostic for diagnostic in candidates if diagnostic.kind == kind]
