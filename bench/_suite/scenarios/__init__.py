"""Every scenario. These modules import their runtimes only when a scenario loads."""

from __future__ import annotations

from collections.abc import Sequence

from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.scenario import Scenario
from inferpool.bench._suite.scenarios import (
    arrays,
    keras_models,
    onednn_network,
    onnx_models,
    torch_models,
    unhooked,
)
from inferpool.bench._suite.scenarios.user_model import USER_MODEL

SCENARIOS = {
    scenario.name: scenario
    for module in (onnx_models, torch_models, keras_models, unhooked, arrays, onednn_network)
    for scenario in module.SCENARIOS
}
DEMO = "transformer"


def find_scenario(name: str) -> Scenario:
    return USER_MODEL if name == USER_MODEL.name else SCENARIOS[name]


def choose(names: Sequence[str]) -> list[Scenario]:
    for name in names:
        if name not in SCENARIOS and name != "all":
            hint = (
                "pass a file with --model" if "." in name else f"choose from {', '.join(SCENARIOS)}"
            )
            raise BenchError(f"no scenario is called {name!r}: {hint}")
    return [SCENARIOS[name] for name in (SCENARIOS if "all" in names else dict.fromkeys(names))]
