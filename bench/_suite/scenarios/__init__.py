"""The scenarios that run in one process. Each imports its runtime only when it loads.

To add one, add a `Scenario` to a module's `SCENARIOS`, and a row to docs/bench.md.
tests/bench/suite/test_scenarios.py then runs its first two requests, which must take over 1 MiB.
It counts as a large test unless `MARKS` there says otherwise.
"""

from __future__ import annotations

from inferpool.bench._suite.scenario import Scenario
from inferpool.bench._suite.scenarios import (
    arrays,
    keras_models,
    onednn_network,
    onnx_models,
    torch_models,
    unhooked,
)

SCENARIOS: dict[str, Scenario] = {
    scenario.name: scenario
    for module in (onnx_models, torch_models, keras_models, unhooked, arrays, onednn_network)
    for scenario in module.SCENARIOS
}
DEMO = "transformer"
