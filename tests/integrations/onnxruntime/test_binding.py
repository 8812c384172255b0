import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import inferpool
from inferpool.integrations.onnxruntime import run
from support import KIB, MIB, run_python

RELU = "(float[n, m] x) => (float[n, m] y) { y = Relu(x) }"
CANARY = 0xA5


def model_bytes(graph):
    header = '<ir_version: 9, opset_import: ["": 19]> graph '
    return onnx.parser.parse_model(header + graph).SerializeToString()


class Session(onnxruntime.InferenceSession):
    """A real session that notes how often it ran, and where it left its first output."""

    def __init__(self, graph):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        super().__init__(model_bytes(graph), options)
        self.runs, self.wrote_at = 0, None

    def run_with_iobinding(self, binding, run_options=None):
        self.runs += 1
        super().run_with_iobinding(binding, run_options)
        output = binding.get_outputs()[0]
        self.wrote_at = output.data_ptr() if all(output.shape()) else None


@pytest.fixture
def pool():
    return inferpool.Pool()


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("f4")


def canary_tensor(pool, dtype="f4", capacity=64 * KIB):
    """An empty tensor, and a view of the bytes of all its capacity."""
    tensor = pool.empty(capacity // np.dtype(dtype).itemsize, dtype)
    everything = tensor.numpy().view("u1")
    tensor.resize(0)
    everything.fill(CANARY)
    return tensor, everything


def written_in_place(session, pool, feeds, dtype="f4"):
    """Check each run against a plain one. True for those that wrote straight into the tensor."""
    out, everything = canary_tensor(pool, dtype)
    in_place = []
    for feed in feeds:
        everything.fill(CANARY)
        assert run(session, feed, out={"y": out})[0] is out
        expected = session.run(None, feed)[0]
        assert out.shape == expected.shape
        assert np.array_equal(out, expected)
        assert (everything[out.nbytes :] == CANARY).all()
        in_place.append(session.wrote_at == out.address)
    return in_place


def test_one_input_and_one_output_tensor_serve_every_shape(pool):
    session = Session(RELU)
    x, y = pool.empty(0, capacity=MIB), pool.empty(0, capacity=MIB)
    for shape in [(2, 3), (512, 512), (1, 1), (0, 4), (7, 5)]:
        x.resize(shape)
        x.numpy()[:] = numbers(*shape)
        assert run(session, {"x": x}, out={"y": y}) == [y]
        assert y.shape == shape
        assert np.array_equal(y, np.maximum(x, 0))
        assert session.wrote_at == (y.address if y.nbytes else None)
    assert (session.runs, pool.stats().allocations) == (5, 2)
    x.resize(MIB)  # no export is left
    y.resize(MIB)


def test_the_runtime_allocates_nothing_for_bound_tensors():
    source = """
        import sys, inferpool, onnxruntime
        from inferpool.integrations.onnxruntime import run

        inferpool.install("onnxruntime")
        session = onnxruntime.InferenceSession(bytes.fromhex(sys.argv[1]))
        pool = inferpool.Pool()
        x, y = pool.zeros((1024, 1024)), pool.empty(0, capacity="4MiB")
        for out in ({"y": y}, {}):
            inferpool.reset_peak()
            for rows in (1024, 300, 700):
                x.resize((rows, 1024))
                run(session, {"x": x}, out=out)
            print(inferpool.stats().peak_live_bytes)
    """
    bound, unbound = map(int, run_python(source, model_bytes(RELU).hex()).stdout.split())
    assert bound < 64 * KIB
    assert unbound >= 4 * MIB


def test_a_refusal_inside_the_run_is_raised_and_not_tried_again():
    source = """
        import sys, inferpool, onnxruntime, pytest
        from inferpool.integrations.onnxruntime import run

        inferpool.install("onnxruntime")
        session = onnxruntime.InferenceSession(bytes.fromhex(sys.argv[1]))
        inferpool.configure(limit="2MiB")
        pool = inferpool.Pool()
        x, y = pool.zeros(1 << 20), pool.empty(1 << 20)
        with pytest.raises(Exception) as refusal:
            run(session, {"x": x}, out={"y": y})
        x.resize(3)
        run(session, {"x": x}, out={"y": y})
        print(inferpool.is_limit_error(refusal.value), inferpool.stats().refusals, y.numpy())
    """
    model = model_bytes("(float[n] x) => (float[n] y) { between = Sin(x) y = Cos(between) }")
    assert run_python(source, model.hex()).stdout == "True 1 [1. 1. 1.]\n"


def concatenation(declared):
    return Session(
        f"(float[past, 2] a, float[new, 2] b) => (float[{declared}, 2] y)"
        "{ y = Concat<axis = 0>(a, b) }"
    )


PAIRS = [{"a": numbers(a, 2), "b": numbers(b, 2)} for a, b in [(4, 3), (7, 1), (8, 1), (9, 5)]]


@pytest.mark.parametrize("formula", ["past + new", "floor((2*new + 2*past + 1)/2)", "new - -past"])
def test_declared_arithmetic_is_followed_from_the_first_run(pool, formula):
    session = concatenation(f'"{formula}"')
    assert all(written_in_place(session, pool, PAIRS))
    assert session.runs == len(PAIRS)


@pytest.mark.parametrize(
    "declared", ["?", "total", '"a b"', '"past/0"', '"9**9**9"', '"exit(1)"', '"1 - past"']
)
def test_an_undeclared_sum_is_learned(pool, declared):
    session = concatenation(declared)
    assert written_in_place(session, pool, PAIRS) == [False, False, True, True]
    assert session.runs == len(PAIRS)


@pytest.mark.parametrize("declared", ["past", '"past + 1"', '"past * new"'])
def test_a_wrong_declaration_costs_one_silent_run(pool, capfd, declared):
    session = concatenation(declared)
    assert written_in_place(session, pool, PAIRS) == [False, False, True, True]
    assert session.runs == len(PAIRS) + 1
    assert capfd.readouterr().err == ""


def test_a_declaration_that_is_too_large_is_no_capacity_error(pool):
    assert written_in_place(concatenation('"past * 1000000"'), pool, PAIRS)[-1]


def test_a_wrong_declaration_of_the_right_size_gives_the_real_shape(pool):
    session = Session(
        "(float[n, m] x, int64[2] to) => (float[n, m] y) { y = Reshape(x, to) }",
    )
    feed = {"x": numbers(2, 3), "to": np.array([3, 2])}
    assert written_in_place(session, pool, [feed, feed]) == [False, True]


def test_shapes_that_follow_no_rule_are_remembered(pool):
    session = Session(
        "(float[1, 1, w] x) => (float[1, 1, ?] y)"
        "{ y = MaxPool<kernel_shape = [3], strides = [2]>(x) }"
    )
    feeds = [{"x": numbers(1, 1, width)} for width in (9, 30, 17)]
    assert written_in_place(session, pool, feeds * 2) == [False] * 3 + [True] * 3


def test_shapes_that_depend_on_values_are_right_and_soon_run_once(pool):
    session = Session("(float[n] x) => (int64[1, ?] y) { y = NonZero(x) }")
    feeds = [{"x": (np.arange(8) < count).astype("f4")} for count in (2, 7, 0, 2, 8, 1)]
    written_in_place(session, pool, feeds, "i8")
    assert session.runs == len(feeds) + 1


def test_scalars_and_changing_ranks(pool):
    total = Session("(float[n] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    assert written_in_place(total, pool, [{"x": numbers(n)} for n in (3, 4)]) == [False, True]
    squeeze = Session("(float[n, m] x) => (float[] y) { y = Squeeze(x) }")
    feeds = [{"x": numbers(*shape)} for shape in [(2, 3), (1, 3), (1, 1), (4, 4)]]
    assert all(written_in_place(squeeze, pool, feeds * 2)[4:])


def test_a_wrong_forecast_for_a_subgraph_writes_nothing_out_of_bounds(pool):
    session = Session("""(float[n] x, bool twice) => (float[n] y) {
        y = If(twice) <
            then_branch = a () => (float[?] p) { p = Concat<axis = 0>(x, x) },
            else_branch = b () => (float[?] q) { q = Neg(x) }>
    }""")
    feeds = [{"x": numbers(n), "twice": np.array(n > 4)} for n in (4, 5, 3, 6)]
    assert written_in_place(session, pool, feeds)[0]


@pytest.mark.parametrize("declared", ['"past + new"', "past", "?"])
def test_too_small_a_tensor_is_left_untouched_and_free_to_grow(pool, declared):
    session, feed = concatenation(declared), {"a": numbers(8, 2), "b": numbers(1, 2)}
    out, everything = canary_tensor(pool, capacity=64)
    with pytest.raises(inferpool.CapacityError, match=r"'y'.* 72 bytes.* 64 bytes") as kept:
        run(session, feed, out={"y": out})
    assert out.shape == (0,)
    assert (everything == CANARY).all()
    del everything
    out.resize(KIB)  # while the traceback lives
    del kept
    assert run(session, feed, out={"y": out})[0].shape == (9, 2)


def test_other_outputs_come_back_as_arrays_in_the_models_order(pool):
    session = Session("""(float[n] x) => (float[n] neg, float[n] y, float[n] x, string[n] text)
        { neg = Neg(x) y = Abs(x) text = Cast<to = 8>(x) }""")
    x, y = pool.empty(0), pool.empty(2)
    x.append([1, -2])
    neg, absolute, same, text = run(session, {"x": x}, out={"y": y})
    x.numpy().fill(0)
    del session
    gc.collect()
    assert absolute is y
    assert [neg.tolist(), same.tolist(), text.tolist()] == [[-1, 2], [1, -2], ["1", "-2"]]


def test_a_tensor_may_be_both_input_and_output(pool):
    session = Session("(float[n, m] x) => (float[m, n] y, float[n, m] x) { y = Transpose(x) }")
    tensor, other, expected = pool.empty((0, 50)), pool.empty(0, capacity=MIB), numbers(40, 50)
    tensor.append(expected)
    run(session, {"x": tensor}, out={"y": tensor, "x": other})
    assert np.array_equal(tensor, expected.T)
    assert np.array_equal(other, expected)
    run(session, {"x": tensor.numpy()[1:]}, out={"y": tensor})
    assert np.array_equal(tensor, expected[:, 1:])


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.ndarray.tolist, onnxruntime.OrtValue.ortvalue_from_numpy],
    ids=["strided", "list", "OrtValue"],
)
def test_other_kinds_of_input(pool, convert):
    x = numbers(3, 4)
    (y,) = run(Session(RELU), {"x": convert(x)}, out={"y": pool.empty(12)})
    assert np.array_equal(y, np.maximum(x, 0))


@pytest.mark.parametrize(
    "name", ["bool", "float16", "bfloat16", "double", "int8", "int64", "uint16"]
)
def test_dtypes(pool, name):
    session = Session(f"({name}[n, m] x) => ({name}[m, n] y) {{ y = Transpose(x) }}")
    x, y = pool.empty((0, 2), name), pool.empty(4, name)
    x.append([[0, 1], [0, 0]])
    if name == "bfloat16" and int(onnxruntime.__version__.split(".")[1]) < 20:
        with pytest.raises(TypeError, match=r"ONNX Runtime 1\.20 or later"):
            run(session, {"x": x}, out={"y": y})
        return
    run(session, {"x": x}, out={"y": y})
    assert y.numpy().tolist() == [[0, 0], [1, 0]]
    assert session.wrote_at == y.address


def test_models_with_strings_and_sequences(pool):
    session = Session("""(string[n] s, float[n] x) => (float[n] y, seq(float[n]) both, float[n] x)
        { number = Cast<to = 1>(s) y = Add(number, x) both = SequenceConstruct(x, y) }""")
    tensor = pool.zeros(2)
    y, both, x = run(session, {"s": np.array(["1", "2"]), "x": tensor}, out={"y": tensor})
    assert y.numpy().tolist() == both[1].tolist() == [1, 2]
    assert x.tolist() == both[0].tolist() == [0, 0]


def test_bad_arguments_are_refused_before_the_run(pool):
    session = Session("(float[n] x) => (float[n] y, float[n] z) { y = Neg(x) z = Abs(x) }")
    x, good, released = numbers(2), pool.empty(2), pool.empty(2)
    released.release()
    for value, out, error, message in [
        (x, good, TypeError, "map output names"),
        (x, {"w": good}, ValueError, r"no output 'w', only \['y', 'z'\]"),
        (x, {"y": x}, TypeError, "pool tensor"),
        (x, {"y": pool.empty(2, "i4")}, TypeError, r"tensor\(float\).*int32"),
        (x, {"y": pool.empty(2, ">f4")}, TypeError, ">f4"),
        (x, {"y": good, "z": good}, ValueError, "several outputs"),
        (x, {"y": good, "z": released}, ValueError, "released"),
        (released, {"y": good}, ValueError, "released"),
        (x.astype(">f4"), {"y": good}, TypeError, "input 'x'.*>f4"),
        (None, {"y": good}, TypeError, "input 'x'"),
    ]:
        with pytest.raises(error, match=message):
            run(session, {"x": value}, out=out)
    assert session.runs == 0
    good.resize(MIB)


def test_the_runtimes_own_errors_come_through_and_teach_nothing(pool):
    session = Session("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    with pytest.raises(RuntimeError, match="broadcast"):
        run(session, {"a": numbers(2), "b": numbers(3)}, out={"y": pool.empty(4)})
    assert written_in_place(session, pool, [{"a": numbers(3), "b": numbers(3)}]) == [True]


def test_threads_share_a_session(pool):
    session = concatenation("?")
    with ThreadPoolExecutor(4) as threads:
        runs = threads.map(lambda _: written_in_place(session, pool, PAIRS * 10), range(4))
        assert [len(each) for each in runs] == [40] * 4


def test_a_session_is_not_kept_alive(pool):
    session = Session(RELU)
    run(session, {"x": numbers(1, 1)}, out={"y": pool.empty(1)})
    watch = weakref.ref(session)
    del session
    assert watch() is None
