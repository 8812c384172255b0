"""What `inferpool doctor` finds out, as the data that `--json` prints."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from typing import Any

from inferpool._errors import ConfigError
from inferpool._ffi import ffi, lib
from inferpool._native import text_of
from inferpool._settings import effective_settings, parse_size, validate
from inferpool._units import format_size
from inferpool.cli._launch import starts_inferpool
from inferpool.cli._other_runtimes import malloc_is_preloaded, other_runtimes
from inferpool.integrations._runtimes import RUNTIMES, parse_enable
from inferpool.integrations.weights._diagnosis import diagnose_store

_PROBE_SECONDS = 300
_NO_CONTAINER_LIMIT = "INFERPOOL_LIMIT=auto finds no container limit"
_ZENDNN_VARIABLES = (
    "ZENDNN_ENABLE_MEMPOOL",
    "ZENDNN_TENSOR_POOL_LIMIT",
    "ZENDNN_TENSOR_BUF_MAXSIZE_ENABLE",
)
_ZENDNN_CACHE_VARIABLES = (
    "ZENDNNL_LRU_CACHE_CAPACITY",
    "ZENDNNL_MATMUL_WEIGHT_CACHE",
    "ZENDNNL_CONV_WEIGHT_CACHE",
    "ZENDNNL_CACHE_OFF",
)


def _failed_probe(problem: str) -> dict[str, Any]:
    return {"version": None, "pool_bytes": 0, "problem": problem}


def _run_alone(arguments: list[str], variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
    # Without the user's sizes, which could refuse the probe, fill memory or write a trace.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("INFERPOOL_")}
    return subprocess.run(
        [sys.executable, "-m", *arguments],
        env=environment | variables,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_PROBE_SECONDS,
    )


def _probe(runtime: str) -> dict[str, Any]:
    try:
        done = _run_alone(["inferpool.cli._probe", runtime], {"ORT_DISABLE_TELEMETRY": "1"})
    except subprocess.TimeoutExpired:
        return _failed_probe(f"no answer in {_PROBE_SECONDS} s")
    if done.returncode:
        last_words = "".join(done.stderr.strip().splitlines()[-1:])
        return _failed_probe(f"its process ended with status {done.returncode}: {last_words}")
    found: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return found


def _system() -> dict[str, Any]:
    facts = ffi.new("inferpool_private_system *")
    lib.inferpool_private_get_system(facts)
    limit = facts.cgroup_limit_bytes
    return {
        "physical_bytes": facts.physical_bytes,
        "cgroup_limit_bytes": None if limit == lib.INFERPOOL_NO_LIMIT else limit,
        "huge_page_mode": text_of(facts.huge_page_mode),
        "huge_pages": facts.huge_pages,
        "page_moves": facts.page_moves,
    }


def _settings(problems: list[str]) -> dict[str, dict[str, str]]:
    enable = os.environ.get("INFERPOOL_ENABLE", "").strip()
    found = {"enable": {"value": enable or "off", "source": "environment" if enable else "default"}}
    try:
        parse_enable(enable)
        found |= {s.name: {"value": s.value, "source": s.source} for s in effective_settings()}
        validate({})  # tries the folder for spilling
    except ConfigError as error:
        problems.append(str(error).removeprefix("inferpool: "))
    return found


def _size(name: str, text: str) -> int | None:
    try:
        return parse_size(name, text)
    except ConfigError:
        return None  # none or auto


def _limit_problems(
    name: str, settings: dict[str, dict[str, str]], system: dict[str, Any]
) -> list[str]:
    limit = _size(name, settings.get(name, {}).get("value", ""))
    memory = min(system["cgroup_limit_bytes"] or sys.maxsize, system["physical_bytes"])
    if limit is None or limit < memory:
        return []
    return [
        f"INFERPOOL_{name.upper()} ({format_size(limit)}) is not below the memory that this "
        f"process has ({format_size(memory)}), so it would be killed before any refusal"
    ]


def _group(settings: dict[str, dict[str, str]], problems: list[str]) -> dict[str, Any] | None:
    given = {
        f"INFERPOOL_{name.upper()}": settings[name]["value"]
        for name in ("memory", "limit", "shared_limit", "group")
        if name in settings and settings[name]["source"] != "default"
    }
    if not given:
        return None
    done = _run_alone(["inferpool.cli._group_probe"], given)
    problems += [
        line.removeprefix("inferpool: ")
        for line in done.stderr.splitlines()
        if line.startswith("inferpool: ") and _NO_CONTAINER_LIMIT not in line
    ]
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def _idle_setting_problems(settings: dict[str, dict[str, str]]) -> list[str]:
    given = [
        f"INFERPOOL_{name.upper()}"
        for name, setting in settings.items()
        if name != "enable" and setting["source"] == "environment"
    ]
    if not given or malloc_is_preloaded() or parse_enable(settings["enable"]["value"]) is not None:
        return []
    return [
        f"{', '.join(given)} will do nothing for any runtime, since INFERPOOL_ENABLE is not on: "
        "set INFERPOOL_ENABLE=1, unless the program calls inferpool.install()"
    ]


def _notes(system: dict[str, Any]) -> list[str]:
    notes = [
        f"{name} sized ZenDNN's own pool, which AMD has removed: "
        "docs/zendnn.md in the inferpool repository has what replaces it"
        for name in _ZENDNN_VARIABLES
        if name in os.environ
    ]
    if plug_ins := [name for name in ("zentorch", "zentf") if find_spec(name)]:
        settings = (f"{name}={os.environ.get(name, '(unset)')}" for name in _ZENDNN_CACHE_VARIABLES)
        notes.append(
            f"ZenDNN, in {' and '.join(plug_ins)}, caches reordered weights outside the pool, "
            f"with no bound by default: {', '.join(settings)}. "
            "docs/zendnn.md in the inferpool repository explains them"
        )
    if not system["huge_pages"]:
        notes.append("without huge pages, new memory takes about ten times as long to fault in")
    if not system["page_moves"]:
        notes.append("without page moves, frames are released and faulted again, which is slower")
    return notes


def _container_notes(settings: dict[str, dict[str, str]], system: dict[str, Any]) -> list[str]:
    limit, memory = (settings.get(name, {}).get("value", "") for name in ("limit", "memory"))
    given, cgroup = _size("memory", memory), system["cgroup_limit_bytes"]
    available = min(cgroup or sys.maxsize, system["physical_bytes"])
    if given and given > available:
        return [
            f"INFERPOOL_MEMORY ({format_size(given)}) is more than this process has "
            f"({format_size(available)}), so the latter applies"
        ]
    if limit.lower() == "auto" and not given and not cgroup:
        return [
            f"{_NO_CONTAINER_LIMIT}, and takes the machine's {format_size(available)}. If the "
            "limit is hidden, as on ECS, give it as INFERPOOL_MEMORY"
        ]
    return []


def diagnose() -> dict[str, Any]:
    problems: list[str] = []
    settings, system = _settings(problems), _system()
    for name in ("limit", "shared_limit"):
        problems += _limit_problems(name, settings, system)
    problems += _idle_setting_problems(settings)
    group = _group(settings, problems)
    if not starts_inferpool(sys.executable):
        problems.append("Python does not run inferpool.pth, so INFERPOOL_ENABLE has no effect")
    runtimes = {runtime: _probe(runtime) for runtime in RUNTIMES if find_spec(runtime)}
    problems += [f"{name}: {r['problem']}" for name, r in runtimes.items() if r["problem"]]
    notes = _container_notes(settings, system) + _notes(system)
    weights = diagnose_store(notes, problems) if "share_weights" in settings else None
    return {
        "ok": not problems,
        "runtimes": runtimes,
        "other_runtimes": other_runtimes(),
        "settings": settings,
        "system": system,
        "group": group,
        "weights": weights,
        "notes": notes,
        "problems": problems,
    }
