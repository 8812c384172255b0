"""A snapshot as `inferpool top` draws it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePath

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from inferpool._units import format_size
from inferpool.cli._workers import Container, Service, Snapshot, Unreadable, Worker

_SIZES = {
    "LIVE": "live_bytes",
    "CACHED": "cached_bytes",
    "OUTSIDE": "outside_bytes",
    "PSS": "pss_bytes",
}
_COUNTS = {"RUN": "requests_running", "WAIT": "requests_waiting", "REFUSED": "refusals"}
_MIB = 1 << 20
_WIDTH_FOR_DETAILS = 110
_LOW_HEADROOM = 0.1
_MOST_NAMED = 5
_NOTHING = (
    "No process of yours has the pool on. Start one with `inferpool run -- COMMAND`, or run this "
    "as the workers' user, in their container."
)


def view(found: Snapshot, width: int, group: str | None = None) -> RenderableType:
    """Every piece is a Text, which rich does not search for markup."""
    lines = [_headroom(each, len(found.containers) > 1) for each in found.containers]
    lines += map(_service, found.services)
    nothing = f"No process of yours is in the group {group}." if group else _NOTHING
    table = _table(found.processes, width) if found.processes else _plain(nothing)
    return Group(*lines, table, *_remarks(found.processes), *_omissions(found.unreadable))


def _plain(text: str) -> Text:
    """With control characters spelled out, so that a name cannot steer the terminal."""
    return Text("".join(each if each.isprintable() else ascii(each)[1:-1] for each in text))


def _headroom(container: Container, names_members: bool) -> Text:
    title = "Machine" if container.kind == "machine" else "Container"
    members = f" of {', '.join(map(str, container.pids))}" if names_members else ""
    is_low = container.headroom_bytes < _LOW_HEADROOM * container.limit_bytes
    return Text.assemble(
        f"{title}{members}: {format_size(container.used_bytes)} used of ",
        f"{format_size(container.limit_bytes)}, ",
        (f"{format_size(container.headroom_bytes)} of headroom", "bold red" if is_low else "bold"),
    )


def _service(service: Service) -> Text:
    title = f"Group {service.group}" if service.group else "INFERPOOL_MEMORY"
    used, memory = format_size(service.used_bytes), format_size(service.memory_bytes)
    return _plain(f"{title}: {used} used of {memory}")


def _total(workers: list[Worker], key: str, unit: int = 1) -> str:
    known = [figure for each in workers if (figure := getattr(each, key)) is not None]
    return f"{sum(known) / unit:.{unit > 1:d}f}" if known else "-"


def _figures(workers: list[Worker]) -> list[str]:
    sizes = [_total(workers, key, _MIB) for key in _SIZES.values()]
    return sizes + [_total(workers, key) for key in _COUNTS.values()]


def _command(worker: Worker) -> str:
    program, *arguments = worker.command
    # A script's folder would fill the column.
    if arguments and arguments[0].startswith("/"):
        arguments[0] = PurePath(arguments[0]).name
    # A process with no arguments may have set a title as its command, which is not a path.
    return " ".join([PurePath(program).name if arguments else program or worker.name, *arguments])


def _table(workers: list[Worker], width: int) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), expand=True)
    rows = [[str(worker.pid), *_figures([worker])] for worker in workers]
    for heading in ("PID", *(f"{name}\nMiB" for name in _SIZES), *_COUNTS):
        table.add_column(heading, justify="right", no_wrap=True)
    has_details = width >= _WIDTH_FOR_DETAILS
    if has_details:
        table.add_column("LIMIT\nMiB", justify="right", no_wrap=True)
        table.add_column("HOOKED", no_wrap=True, max_width=30)
    table.add_column("COMMAND", no_wrap=True, ratio=1)
    for row, worker in zip(rows, workers, strict=True):
        if has_details:
            row.append(_total([worker], "limit_bytes", _MIB))
            row.append(",".join(worker.hooked) or "-")
        table.add_row(*(_plain(cell) for cell in (*row, _command(worker))))
    if len(workers) > 1:
        table.add_row("all", *_figures(workers), style="bold")
    return table


def _remarks(workers: list[Worker]) -> Iterator[Text]:
    for worker in workers:
        if worker.stopped:
            yield Text(f"{worker.pid} is stopped.", "yellow")
        if worker.overdrawn_bytes:
            excess = format_size(worker.overdrawn_bytes)
            yield Text(f"{worker.pid} holds {excess} past its limit.", "yellow")
        if worker.spilled_bytes:
            yield Text(f"{worker.pid} has {format_size(worker.spilled_bytes)} on disk.", "yellow")
    if any(worker.requests_running is None for worker in workers):
        yield Text("Requests are counted only under a limit.", "dim")


def _omissions(processes: list[Unreadable]) -> Iterator[Text]:
    for reason in dict.fromkeys(each.reason for each in processes):
        names = [f"{each.pid} ({each.name})" for each in processes if each.reason == reason]
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED:] = [f"and {len(names) - _MOST_NAMED} more"]
        yield _plain(f"Cannot read {', '.join(names)}: {reason}.")
