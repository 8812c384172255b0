"""The examples that need an environment of tests/matrix/hosts.ini."""

import os
import re
import sys
from pathlib import Path

import pytest

import inferpool
from inferpool.integrations._preload import preload_variables
from support import run, run_python

pytestmark = pytest.mark.matrix

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_ray_actors():
    # This also downloads the model, which the cluster cannot: it has loopback and nothing else.
    source = """
        from embedding_model import embed, tokenize
        print(format(embed(tokenize(["the actor still answers"]))[0][0], ".6f"))
    """
    first_value = run_python(source, cwd=EXAMPLES).stdout.strip()
    isolated = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    done = run([*isolated, sys.executable, EXAMPLES / "ray_actors.py"], env={"HF_HUB_OFFLINE": "1"})
    assert done.stdout.count("too large for the limit was refused") == 2
    answers = re.findall(r"384 dimensions from (\S+); (\d+) MiB in the pool", done.stdout)
    assert [(value, int(held) > 30) for value, held in answers] == [(first_value, True)] * 2


def test_onnxruntime_from_cpp(tmp_path):
    import onnx

    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        tripled (float[rows, 1024] x) => (float[rows, 1024] y) {
            doubled = Add(x, x)
            y = Add(doubled, x)
        }""")
    onnx.save(model, tmp_path / "model.onnx")
    prefixes = f"{Path(inferpool.get_include()).parent};{os.environ['ONNXRUNTIME_PREFIX']}"
    source = EXAMPLES / "onnxruntime_host"
    # conda-forge's library needs the C++ library that comes with it, which is found at run time.
    lenient = "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined"
    run(["cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefixes}", lenient])
    run(["cmake", "--build", tmp_path])
    command = [tmp_path / "host", tmp_path / "model.onnx", 1024, 256, 8192, 512]
    # The malloc library leaves the example's own allocator in place.
    for preload in ({}, preload_variables()):
        done = run(command, env={"INFERPOOL_LIMIT": "16MiB"} | preload)
        first, refused, after = done.stdout.splitlines()
        assert first == "y[0] = 3, in a block of 1048576 bytes"
        assert re.match(r"failed: .*refused 32.0 MiB .* INFERPOOL_LIMIT is 16.0 MiB", refused)
        assert after == "y[0] = 3, in a block of 2097152 bytes"
