"""`inferpool weights`."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

import click

from inferpool._core_settings import tidy
from inferpool._errors import ConfigError
from inferpool._pool import configure
from inferpool._settings import parse_size
from inferpool._units import format_size
from inferpool.integrations._activation import install
from inferpool.integrations.weights import _outcomes, _policy, _settings
from inferpool.integrations.weights._errors import StoreError
from inferpool.integrations.weights._store import VERSION, Entry, Store, opened

_Command = TypeVar("_Command", bound=Callable[..., Any])
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_DAY_SECONDS = 86400


def _folder(ctx: click.Context, param: click.Parameter, given: str | None) -> str:
    if given is None:
        return _settings.chosen_folder() or _settings.default_folder()
    if not tidy(given):
        raise click.BadParameter("it is empty")
    return _settings.folder_named(tidy(given))


def _common_options(command: _Command) -> _Command:
    about = "The store. By default INFERPOOL_SHARE_WEIGHTS's, or ~/.cache/inferpool/weights."
    command = click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)
    return click.option("--store", "folder", metavar="FOLDER", callback=_folder, help=about)(
        command
    )


@contextmanager
def _existing(folder: str) -> Iterator[Store | None]:
    if not Path(folder, f"v{VERSION}").exists() and not Path(folder).is_file():
        yield None
        return
    try:
        with opened(folder, create=False) as store:
            yield store
    except StoreError as error:
        raise ConfigError(f"inferpool: {error}") from error


def _described(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    def moment(seconds: float) -> str:
        return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")

    return [entry._asdict() | {"last_used": moment(entry.last_used)} for entry in entries]


def _rows(entries: Sequence[Entry]) -> list[str]:
    return [
        f"{each['key'][:12]}  {format_size(each['bytes']):>10}  {each['last_used']}  "
        f"{each['runtime']:<18}  {each['source']}"
        for each in _described(entries)
    ]


def _total(entries: Sequence[Entry]) -> str:
    count = "1 entry" if len(entries) == 1 else f"{len(entries)} entries"
    return f"{count}, {format_size(sum(entry.bytes for entry in entries))}"


def _show(as_json: bool, folder: str, facts: dict[str, Any], lines: Sequence[str]) -> None:
    if as_json:
        head = {"format": "inferpool-weights", "version": VERSION, "store": folder}
        click.echo(json.dumps(head | facts, indent=1))
        return
    for line in lines:
        click.echo("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line))


@click.group("weights")
def command() -> None:
    """Look after the store from which workers share their weights.

    The store holds weights unencrypted, also after the model's own file is deleted.
    """


@command.command("list")
@_common_options
def list_(folder: str, as_json: bool) -> None:
    """Show the stored models, the most recently used first, and those that were not shared."""
    with _existing(folder) as store:
        entries, unshared = (store.entries(), store.unshared()) if store else ([], [])
    lines = [*_rows(entries), f"{_total(entries)} in {folder}"]
    lines += [f"Not shared: {note['source']}: {note['reason']}" for note in unshared]
    _show(as_json, folder, {"entries": _described(entries), "unshared": unshared}, lines)


def _pairs(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    for text in texts:
        if not text.partition("=")[0].strip() or "=" not in text:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE")
    return {key.strip(): value.strip() for key, value in (text.split("=", 1) for text in texts)}


@command.command()
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--level",
    type=click.Choice(list(_LEVELS), case_sensitive=False),
    default="all",
    show_default=True,
    help="The program's graph_optimization_level.",
)
@click.option(
    "--config",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_pairs,
    help="A session config entry that the program sets.",
)
@_common_options
@click.pass_context
def build(
    ctx: click.Context,
    models: Sequence[str],
    level: str,
    config: dict[str, str],
    folder: str,
    as_json: bool,
) -> None:
    """Store .onnx models ahead of the workers. For PyTorch, run the program once instead."""
    _policy.is_explicit_build = True
    configure(share_weights=folder)
    install("onnxruntime")
    results = [{"source": model, "reason": _build(model, level, config)} for model in models]
    lines = [
        f"{each['source']}: " + (f"not stored: {each['reason']}" if each["reason"] else "stored")
        for each in results
    ]
    facts = {"models": [each | {"stored": not each["reason"]} for each in results]}
    _show(as_json, folder, facts, lines)
    ctx.exit(int(any(each["reason"] for each in results)))


def _build(model: str, level: str, config: dict[str, str]) -> str | None:
    import onnxruntime

    try:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(
            onnxruntime.GraphOptimizationLevel, _LEVELS[level]
        )
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:
        return str(error).strip()
    return _outcomes.latest_reason


@command.command()
@click.option("--to", "size", metavar="SIZE", help="Keep this much. By default, the store's limit.")
@click.option(
    "--unused-for",
    "days",
    type=click.FloatRange(min=0),
    metavar="DAYS",
    help="Also remove what has not been loaded for this long.",
)
@click.option("--all", "everything", is_flag=True, help="Remove every entry.")
@_common_options
def prune(
    size: str | None, days: float | None, everything: bool, folder: str, as_json: bool
) -> None:
    """Remove the least recently used entries. Workers that are running keep their weights."""
    room = _settings.size_limit() if size is None else parse_size("--to", size)
    used_since = 0 if days is None else time.time() - days * _DAY_SECONDS
    with _existing(folder) as store:
        removed = store.prune(-1 if everything else room, used_since) if store else []
        kept = store.entries() if store else []
    lines = [*_rows(removed), f"Removed {_total(removed)}; kept {_total(kept)}"]
    _show(as_json, folder, {"removed": _described(removed), "entries": _described(kept)}, lines)
