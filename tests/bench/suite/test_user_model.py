import numpy
import pytest

from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.scenario import Setup
from inferpool.bench._suite.scenarios.user_model import scenario_for
from support.bench import save_model

LOOKUP = """
lookup (int64[batch, length] input_ids, int32[batch, length] attention_mask, int64[1] count,
        float16[?, 3] extra, bool flag) => (float[batch, length, 1024] y) {
    y = Gather(table, input_ids)
}"""
TABLE = {"table": numpy.ones((2, 1024), "float32")}
SHAPES = ["batch=1-4", "length=8..32", "extra.0=5"]


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "lookup.onnx", LOOKUP, TABLE)


def workload_of(path, shapes, values=()):
    scenario = scenario_for(path, shapes, values)
    return scenario.load(Setup(scenario.prepare(path.parent), pooled=False, arena="on"))


def test_requests_stay_in_their_ranges_and_reach_the_top(model):
    workload = workload_of(model, SHAPES, ["count=length", "extra=-2--1"])
    shapes = set()
    for inputs in map(workload.make_input, workload.requests):
        batch, length = inputs["input_ids"].shape
        shapes.add((batch, length))
        assert 1 <= batch <= 4
        assert 8 <= length <= 32
        assert inputs["attention_mask"].all()
        assert inputs["count"].tolist() == [length]
        assert inputs["extra"].shape == (5, 3)
        assert -2 <= inputs["extra"].min() < inputs["extra"].max() <= -1
        assert workload.serve(inputs)[0].shape == (batch, length, 1024)
    assert (4, 32) in shapes
    assert len(shapes) > 10


@pytest.mark.parametrize(
    ("shapes", "values", "message"),
    [
        (["batch=1"], [], r"(?s)given for length, extra\.0\..*--shape length=1-16"),
        (["bach=1"], [], "no 'bach'; it has batch, length, extra.0"),
        (["batch"], [], "write NAME=LOW-HIGH"),
        (["batch=4-1"], [], "lower end comes first"),
        (["batch=1.5"], [], "whole numbers"),
        (["batch=-1"], [], "whole numbers"),
        (["batch=many"], [], "a range such as 1-16"),
        (SHAPES, ["ids=1"], "no 'ids'; it has input_ids"),
        (SHAPES, ["input_ids=50-99"], "(?s)does not run on made-up inputs.*--values"),
        (SHAPES, ["flag=7"], "does not run on made-up inputs"),
    ],
)
def test_mistakes_are_named(model, shapes, values, message):
    with pytest.raises(BenchError, match=message):
        scenario_for(model, shapes, values)


def test_external_data_is_read_and_its_absence_is_explained(tmp_path):
    external = {"save_as_external_data": True, "location": "weights.bin"}
    model = save_model(tmp_path / "lookup.onnx", LOOKUP, TABLE, **external)
    workload = workload_of(model, SHAPES)
    assert workload.serve(workload.make_input(workload.warm_up))[0].all()
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(BenchError, match=r"(?s)weights\.bin.*must lie beside it"):
        scenario_for(model, SHAPES, [])


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\x03\x04" + bytes(99)])
def test_a_wrong_file_is_named(tmp_path, content):
    (tmp_path / "model.pt").write_bytes(content)
    with pytest.raises(BenchError, match=r"cannot load .*model\.pt as a model"):
        scenario_for(tmp_path / "model.pt", [], [])


def test_text_inputs_are_refused(tmp_path):
    text = "echo (string[1] words) => (string[1] y) { y = Identity(words) }"
    with pytest.raises(BenchError, match=r"'words' is a tensor\(string\)"):
        scenario_for(save_model(tmp_path / "echo.onnx", text), [], [])
