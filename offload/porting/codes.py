"""The numbered diagnostics. docs/diagnostics.md explains each."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

Severity = Literal["error", "warning"]


class DiagnosticCode(StrEnum):
    UNREADABLE = "OFF100"
    MALFORMED = "OFF101"
    UNKNOWN_MACRO = "OFF102"
    NO_STATEMENT = "OFF103"
    CILK_OFFLOAD = "OFF104"
    SKIPPED_FILE = "OFF105"
    NEVER_ALLOCATED = "OFF201"
    PARTIAL_OVERLAP = "OFF202"
    NEVER_FREED = "OFF203"
    INTO_DEVICE_MEMORY = "OFF204"
    NO_LENGTH = "OFF205"
    NO_SIGNAL = "OFF301"
    READ_BEFORE_WAIT = "OFF302"


@dataclass(frozen=True, slots=True, order=True)
class Diagnostic:
    file: Path
    line: int
    code: DiagnosticCode
    severity: Severity
    message: str
