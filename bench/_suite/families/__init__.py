"""Every family of scenarios, and choosing among them by name."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from inferpool.bench._suite.contenders import choose
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.families.one_process import OneProcess
from inferpool.bench._suite.families.retrieval import Retrieval
from inferpool.bench._suite.families.service import Service
from inferpool.bench._suite.families.workers import Workers
from inferpool.bench._suite.family import Family, Method
from inferpool.bench._suite.scenario import Scenario
from inferpool.bench._suite.scenarios import DEMO, SCENARIOS

FAMILIES: Sequence[type[Family]] = (OneProcess, Service, Retrieval, Workers)
_BY_NAME = {each.name: (family, each) for family in FAMILIES for each in family.scenarios}


def _find(name: str) -> tuple[type[Family], Scenario]:
    if name not in _BY_NAME:
        hint = "pass a file with --model" if "." in name else f"choose from {', '.join(_BY_NAME)}"
        raise BenchError(f"no scenario is called {name!r}: {hint}")
    return _BY_NAME[name]


def plan(
    names: Sequence[str],
    user_model: Scenario | None,
    contender_names: Sequence[str],
    method: Method,
    scratch: Path,
) -> list[Family]:
    """With no scenario, the demo. The scenarios must be of one family."""
    if not names and not user_model:
        names, contender_names = [DEMO], contender_names or ["pool", "pool-limit"]
    expanded = (each for name in names for each in (SCENARIOS if name == "all" else [name]))
    chosen = [_find(name) for name in dict.fromkeys(expanded)]
    if user_model:
        chosen.append((OneProcess, user_model))

    family, first = chosen[0]
    for other_family, other in chosen:
        if other_family is not family:
            raise BenchError(
                f"`{first.name}` and `{other.name}` have different contenders: run each alone"
            )
    for option in dict.fromkeys(option for each in FAMILIES for option in each.options):
        if getattr(method, option) and option not in family.options:
            raise BenchError(f"--{option} does not apply to `{first.name}`")
    contenders = choose(contender_names, family.contenders)
    return [each for _, of in chosen for each in family.plan(of, contenders, method, scratch)]
