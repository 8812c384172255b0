"""Sessions that come from a model package, which are made without `InferenceSession`."""

import json
import tempfile
from pathlib import Path

import pytest
from onnxruntime.capi import _pybind_state as extension

from support.onnx_models import two_branches
from support.onnx_sessions import (
    hook_after_a_reference_run,
    in_fresh_process,
    options_with,
    since,
    uses_pool,
)


def write_package(folder):
    variant = {"ep": "CPUExecutionProvider", "executor_info": {"ort": {"model_file": "model.onnx"}}}
    manifest = {"schema_version": "1.0", "components": {"model": {"variants": {"cpu": variant}}}}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "cpu").mkdir()
    (folder / "cpu/model.onnx").write_bytes(two_branches())


@since(1, 32)
@in_fresh_process
def test_they_get_the_pool_or_a_warning():
    expected = hook_after_a_reference_run()
    with tempfile.TemporaryDirectory() as folder:
        write_package(Path(folder))
        package = extension.ModelPackageContext(folder)
        component = package.select_component("model", extension.ModelPackageOptions(options_with()))
        assert uses_pool(component.create_session(options_with()), expected)
        with pytest.warns(RuntimeWarning, match="was given no SessionOptions"):
            assert not uses_pool(component.create_session(), expected)
