"""The `inferpool` command. Each subcommand is the `command` of the module `_<name>`."""

from __future__ import annotations

import os
import sys
from importlib import import_module

import click

from inferpool._errors import ConfigError, HookError

_COMMANDS = (
    "run",
    "doctor",
    "top",
    "bench",
    "compare",
    "profile",
    "report",
    "replay",
    "weights",
)


def _stay_off_the_pool() -> None:
    """Unhook this command's own NumPy, which a service's variables would limit and record."""
    if os.environ.get("INFERPOOL_ENABLE"):
        import_module("inferpool.integrations._activation").uninstall()


def _load(name: str) -> click.Command:
    command: click.Command = import_module(f"inferpool.cli._{name}").command
    return command


class _LazyGroup(click.Group):
    """Imports only the subcommand that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in ("report", "replay"):
            _stay_off_the_pool()
        return _load(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wraps each summary, where click would cut it short."""
        _stay_off_the_pool()
        rows = [(name, _load(name).get_short_help_str(limit=sys.maxsize)) for name in _COMMANDS]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (ConfigError, HookError) as error:
            click.echo(str(error), err=True)
            ctx.exit(2)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="inferpool")
def main() -> None:
    """A CPU memory pool for inference runtimes."""
