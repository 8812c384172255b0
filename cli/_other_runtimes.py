"""Installed runtimes that no hook reaches. None is imported, since some then send telemetry."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from inferpool.integrations._preload import library_path, preload_obstacle

_USE_MALLOC = "start the program with `inferpool run --malloc --` to put it on the pool"
_OPENVINO_KEEPS = "OpenVINO keeps its buffers, so the pool counts them but saves little"
# For each name that is shown: the distributions that provide it, and a caveat.
_PACKAGES = {
    "ctranslate2": (["ctranslate2"], ""),
    "jax": (["jax"], ""),
    "llama-cpp-python": (["llama-cpp-python"], ""),
    "onnxruntime-genai": (["onnxruntime-genai", "onnxruntime-genai-cuda"], ""),
    "onnxruntime-openvino": (["onnxruntime-openvino", "onnxruntime-ep-openvino"], _OPENVINO_KEEPS),
    "openvino": (["openvino"], f"{_OPENVINO_KEEPS} until the program calls release_memory()"),
}
_LLAMA_PROGRAMS = ("llama-server", "llama-cli")


def malloc_is_preloaded() -> bool:
    return library_path().name.encode() in Path("/proc/self/maps").read_bytes()


def _versions(distributions: list[str]) -> Iterator[str]:
    for distribution in distributions:
        with suppress(PackageNotFoundError):
            yield version(distribution)


def _node_manifest() -> Path | None:
    """Where a script in the current folder would find the package."""
    with suppress(OSError):
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (manifest := folder / "node_modules/onnxruntime-node/package.json").is_file():
                return manifest
    return None


def _version_in(manifest: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(manifest.read_bytes())["version"])
    return None


def _finding(release: str | None, caveat: str = "", obstacle: str | None = None) -> dict[str, Any]:
    on_pool = malloc_is_preloaded() and not obstacle
    remedy = "" if on_pool else obstacle or _USE_MALLOC
    advice = "; ".join(filter(None, (remedy, caveat)))
    return {"version": release, "on_pool": on_pool, "advice": advice or None}


def other_runtimes() -> dict[str, dict[str, Any]]:
    found = {
        name: _finding(release, caveat)
        for name, (distributions, caveat) in _PACKAGES.items()
        for release in _versions(distributions)
    }
    if program := next(filter(shutil.which, _LLAMA_PROGRAMS), None):
        found["llama.cpp"] = _finding(None, obstacle=preload_obstacle(program))
    if manifest := _node_manifest():
        found["onnxruntime-node"] = _finding(_version_in(manifest))
    return found
