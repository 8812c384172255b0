"""Random dtypes, scales, zero points and strides against float64, on each kind of CPU."""

import ml_dtypes
import numpy as np
import pytest

import inferpool
from inferpool.integrations import onednn
from support import run_python
from support.dnnl_kit import Guarded, activate, convolve

POOL = inferpool.Pool()
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INSTRUCTION_SETS = ["ALL", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI", "SSE41"]


class Case:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.kind = self.pick("float32", "bfloat16", "int8", "uint8")
        self.is_integer = "int" in self.kind
        floats = {"float32": ["float32"], "bfloat16": ["bfloat16", "float32"]}
        self.floats = floats.get(self.kind, ["float32"])
        self.result = self.pick(*floats.get(self.kind, ["int32", "int8", "uint8", *floats]))
        self.options = {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def values(self, shape, dtype):
        if "int" not in dtype:
            return self.random.standard_normal(shape).astype(dtype)
        limits = np.iinfo(dtype)  # all of the range, where sums in 16 bits would saturate
        return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def scattered(self, shape, dtype):
        rank = len(shape)
        way = self.pick("plain", "plain", "transposed", "permuted", "sliced", "odd")
        order = list(range(rank))
        if way == "transposed":
            order[-2:] = order[-2:][::-1]
        elif way != "plain" and self.pick(0, 1):
            order = self.random.permutation(rank).tolist()
        steps = [self.pick(1, 1, 1, 2, -1 if way == "odd" else 1) for _ in order]
        if way in ("sliced", "odd"):
            room = [shape[axis] * 2 + 1 for axis in order]
            array = self.values(room, dtype)[tuple(slice(None, None, step) for step in steps)]
            array = array[tuple(slice(shape[axis]) for axis in order)]
        else:
            array = self.values([shape[axis] for axis in order], dtype)
        array = array.transpose(np.argsort(order))
        return np.broadcast_to(array[:1], shape) if way == "odd" and self.pick(0, 1) else array

    def operand(self, name, shape, channel_axis=None):
        """The array to pass, and the numbers that it stands for."""
        is_weights = channel_axis is not None
        dtype = self.pick(*["int8"] * 5, "uint8") if is_weights and self.is_integer else self.kind
        array = self.scattered(shape, dtype)
        real = array.astype(float)
        if self.is_integer and self.pick(1, 0, *[0, 0] * is_weights):
            self.options[f"{name}_zero_point"] = zero_point = self.values((), dtype)
            real -= zero_point
        if self.is_integer and self.result != "int32" and self.pick(1, 1, 1, 0):
            count = shape[channel_axis] if is_weights and self.pick(0, 1) else None
            self.options[f"{name}_scale"] = scale = np.float32(
                self.random.uniform(1, 3, count) / 99
            )
            real *= scale if count is None else along(scale, channel_axis, len(shape))
        return array, real

    def check(self, op, inputs, sums, channel_axis):
        size, bias, activation = np.abs(sums).max(initial=1), None, None
        if self.result != "int32":
            activation = self.pick(None, None, "relu", "gelu")
            if self.pick(0, 1):
                bias = self.scattered((sums.shape[channel_axis],), self.pick(*self.floats))
                sums = sums + along(bias.astype(float), channel_axis, sums.ndim)
        expected = activate(sums, activation)
        tolerance = {"rtol": 2**-7 if self.result == "bfloat16" else 1e-5, "atol": size * 1e-5}
        if self.result == "int32":
            tolerance = {"rtol": 0, "atol": 0}
        elif "int" in self.result:
            scale, zero_point = size / 150, self.pick(0, 0, 3, 100)
            self.options |= {"out_scale": scale, "out_zero_point": zero_point}
            limits = np.iinfo(self.result)
            expected = np.clip(expected / scale + zero_point, limits.min, limits.max)
            tolerance = {"rtol": 0, "atol": 0.51}
        out = Guarded(POOL, expected.size * 4 + 4096, self.result)
        try:
            op(*inputs, bias, activation, out.tensor, **self.options)
        except RuntimeError as error:
            if "ask for a float32 result" not in str(error):
                raise
            assert out.is_unchanged()
            return
        assert out.tensor.shape == expected.shape
        np.testing.assert_allclose(out.tensor.numpy().astype(float), expected, **tolerance)
        assert out.tail_is_untouched()

    def maybe_packed(self, weights, x, x_name, **window):
        """Packed for this very call, or for another whose kernel may want another layout."""
        if not (weights.size and x.size) or self.pick(0, 1):
            return weights
        shape, dtype, zero_point = x.shape, x.dtype, self.options.get(f"{x_name}_zero_point", 0)
        if self.pick(0, 1):
            shape = (self.pick(1, 40), *shape[1:])
            if self.is_integer:
                dtype, zero_point = self.pick("int8", "uint8"), self.pick(0, 1)
        return onednn.pack(weights, shape, x_dtype=dtype, x_zero_point=zero_point, **window)

    def matmul(self):
        m, k, n = (self.pick(1, 1, 2, 3, 7, 16, 17, 33, 64, 64, 130, 0) for _ in range(3))
        batch = self.pick((), (), (1,), (3,), (2, 3), (2, 1))
        a, real_a = self.operand("a", (*self.pick(batch, batch, batch[1:]), m, k))
        b, real_b = self.operand("b", (*self.pick(batch, (), batch[1:]), k, n), -1)
        b = self.maybe_packed(b, a, "a") if b.ndim == 2 else b
        self.check(onednn.matmul, (a, b), real_a @ real_b, -1)

    def convolution(self):
        axes, groups = self.pick(1, 2, 2, 2, 3), self.pick(1, 1, 1, 2, 16)
        depth, filters = self.pick(1, 1, 3, 4, 16, 17, 0), self.pick(1, 1, 4, 16, 19) * groups
        window = {
            name: [self.pick(*choices) for _ in range(axes)]
            for name, choices in (("stride", (1, 2)), ("padding", (0, 1)), ("dilation", (1, 1, 2)))
        }
        image = [self.pick(5, 6, 18 // axes) for _ in range(axes)]
        kernel = self.pick([1] * axes, [3] * axes, [self.pick(1, 2, 3) for _ in range(axes)])
        x, real_x = self.operand("x", (self.pick(1, 2), depth * groups, *image))
        weights, real_weights = self.operand("weights", (filters, depth, *kernel), 0)
        self.options |= window | {"groups": groups}
        sums = convolve(real_x, real_weights, *window.values(), groups)
        weights = self.maybe_packed(weights, x, "x", groups=groups, **window)
        self.check(onednn.convolution, (x, weights), sums, 1)


def along(values, axis, rank):
    return values.reshape([-1 if each == axis % rank else 1 for each in range(rank)])


def check_cases(first, count):
    for seed in range(first, first + count):
        print(seed, flush=True)
        Case(seed).convolution() if seed % 3 == 0 else Case(seed).matmul()


def in_child(instruction_set, source):
    """oneDNN reads the variable once."""
    prelude = f"import runpy; globals().update(runpy.run_path({__file__!r}))\n"
    run_python(
        prelude + source, env={"ONEDNN_MAX_CPU_ISA": instruction_set, "OMP_NUM_THREADS": "1"}
    )


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
def test_random_cases(instruction_set):
    in_child(instruction_set, f"check_cases({1000 * INSTRUCTION_SETS.index(instruction_set)}, 150)")


def check_every_bfloat16():
    values = np.arange(1 << 16, dtype="uint16").view(ml_dtypes.bfloat16).reshape(-1, 1)
    for factor in (1, 1.5, 1.0078125):  # exact, with ties, and rounded both ways
        weights = np.full((1, 1), factor, ml_dtypes.bfloat16)
        with np.errstate(all="ignore"):
            expected = (values.astype("float32") * np.float32(factor)).astype(values.dtype)
        result = onednn.matmul(values, weights).numpy()
        np.testing.assert_array_equal(result.astype("float32"), expected.astype("float32"))


def test_bfloat16_is_widened_exactly_and_rounded_to_even():
    in_child("AVX2", "check_every_bfloat16()")


@pytest.mark.matrix
@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
def test_many_random_cases(instruction_set):
    in_child(instruction_set, "check_cases(10_000, 3000)")


def ask_for_a_long_exact_sum():
    a, b = np.full((2, 4096), 255, "uint8"), np.full((4096, 2), 127, "int8")
    with pytest.raises(RuntimeError, match="ask for a float32 result, not int32"):
        onednn.matmul(a, b, dtype="int32")
    np.testing.assert_allclose(onednn.matmul(a, b), 4096 * 255 * 127, rtol=1e-4)


def test_without_vnni_an_int32_that_could_be_rounded_is_refused():
    in_child("AVX2", "ask_for_a_long_exact_sum()")


@pytest.mark.parametrize(
    ("dtype", "zero_points"),
    [("uint8", (0, 0)), ("int8", (0, 0)), ("uint8", (3, 0)), ("uint8", (0, -3))],
)
def test_a_long_int32_sum_is_exact_or_raises(dtype, zero_points):
    random = np.random.default_rng(0)
    out, b = POOL.empty((33, 70), "int32"), random.integers(100, 127, (4099, 70), "int8")
    for least, most in ((0, 6), (100, 127)):  # the second call repeats the first one's shapes
        a = random.integers(least, most, (33, 4099), dtype)
        exact = (a.astype(int) - zero_points[0]) @ (b.astype(int) - zero_points[1])
        try:
            onednn.matmul(a, b, out=out, a_zero_point=zero_points[0], b_zero_point=zero_points[1])
        except RuntimeError as error:
            if "ask for a float32 result" not in str(error):
                raise
        else:
            np.testing.assert_array_equal(out.numpy(), exact)
