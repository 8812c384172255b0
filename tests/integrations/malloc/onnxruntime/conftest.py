import pytest

from support.onnx_models import two_branches


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    path.write_bytes(two_branches())
    return path
