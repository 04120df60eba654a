"""`OFFLOAD_REPORT`, in the layout of Intel's runtime."""

import sys

from offload.observers.naming import use_of
from offload.observers.recorder import Record, Recorder, tags_in
from offload.runtime.mapping.transfer_plan import BODY
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import file_and_line
from offload.tabular import printable

_VALUE_COLUMN = 44


class Report(Recorder):
    """Prints three lines when a directive is issued, and the rest when it has finished."""

    def __init__(self, level: int, rank: int | None) -> None:
        super().__init__(None)
        self._level = level
        self._prefix = "" if rank is None else f"[{rank}] "

    def admitted(self, operation: Operation) -> None:
        super().admitted(operation)
        record, _ = self.running[operation]
        device = f"[MIC {record.device}]"
        file, line = file_and_line(record.site)
        lines = [
            (f"{device} [File]", file),
            (f"{device} [Line]", str(line)),
            (f"{device} [Tag]", f"Tag {record.number}"),
        ]
        self._print(lines + (_states_at_issue(operation, record) if self._level > 2 else []))

    def completed(self, operation: Operation, record: Record) -> None:
        host, device = _sides(record)
        lines = [
            (f"{host} [CPU Time]", f"{record.ended - record.issued:f}(seconds)"),
            (f"{device} [CPU->MIC Data]", f"{record.sent} (bytes)"),
            (f"{device} [MIC Time]", f"{record.seconds(BODY):f}(seconds)"),
            (f"{device} [MIC->CPU Data]", f"{record.received} (bytes)"),
        ]
        if self._level == 1:
            lines = lines[::2]
        self._print((_states_at_end(operation, record) if self._level > 2 else []) + lines, "\n")

    def _print(self, lines: list[tuple[str, str]], end: str = "") -> None:
        """Prints in one write, so that threads and ranks do not cut into each other's lines."""
        text = "".join(
            f"{self._prefix}{f'[Offload] {label} ':<{_VALUE_COLUMN}}{printable(value)}\n"
            for label, value in lines
        )
        print(text + end, end="", file=sys.stdout, flush=True)


def _sides(record: Record) -> tuple[str, str]:
    return f"[HOST]  [Tag {record.number}]", f"[MIC {record.device}] [Tag {record.number}]"


def _states_at_issue(operation: Operation, record: Record) -> list[tuple[str, str]]:
    host, device = _sides(record)
    waits = [
        *tags_in(operation.request.wait_clause),
        *(earlier.request.tag for earlier in operation.request.waits),
    ]
    waited = " ".join(dict.fromkeys("Signal" if tag is None else repr(tag) for tag in waits))
    signal = record.tag or ("Signal" if record.signalled else "none")
    lines = [
        (f"{host} [State]", "Start target"),
        (f"{host} [Signal]", f"signal : {signal}"),
        (f"{host} [Signal]", f"waits  : {waited or 'none'}"),
    ]
    if record.stream is not None:
        lines.append((f"{host} [Stream]", f"stream : {record.stream}"))
    lines += [
        (f"{host} [State]", f"Create buffer from MIC memory: size={entry.nbytes}")
        for entry in operation.recount.made
    ]
    uses = [
        use_of(operation, index)
        for index, (rule, _, _) in enumerate(operation.request.operands)
        if rule.name
        # A pipeline's share has nameless blanks for split operands.
        or operation.request.body is None
    ]
    return lines + [(f"{device} [Var]", f"{use.name}  {use.direction.upper()}") for use in uses]


def _states_at_end(operation: Operation, record: Record) -> list[tuple[str, str]]:
    host, device = _sides(record)
    lines = [(f"{host} [State]", f"CPU->MIC pointer data {record.sent}")]
    if any(span.phase == BODY for span in record.spans):
        lines.append((f"{device} [State]", f"Start target function: {record.title}"))
    lines.append((f"{host} [State]", f"MIC->CPU pointer data {record.received}"))
    if operation.recount.freed:
        lines.append((f"{host} [State]", "Destroy buffers"))
    if record.error is not None:
        lines.append((f"{host} [State]", f"Failed: {record.error}"))
    return lines
