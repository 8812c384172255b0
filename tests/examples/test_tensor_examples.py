import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import inferpool
from support import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_kv_cache_holds_the_accepted_tokens(capsys):
    example = runpy.run_path(str(EXAMPLES / "kv_cache.py"))

    rng, draw = np.random.default_rng(0), example["random_tokens"]
    keys, values = [draw(rng, 100)], [draw(rng, 100)]
    for _ in range(200):
        keys.append(draw(rng, 4)[:, :, :3])
        values.append(draw(rng, 4)[:, :, :3])
        query = draw(rng, 1)
    keys, values = np.concatenate(keys, 2), np.concatenate(values, 2)

    cache, _, context = example["decode"](inferpool.Pool())
    np.testing.assert_array_equal(cache, keys)
    np.testing.assert_allclose(context, example["attend"](query, keys, values), atol=1e-5)
    example["main"]()
    assert "700 tokens" in capsys.readouterr().out


@pytest.mark.large
def test_kv_cache_peaks_lower_than_torch_cat():
    example = f"import runpy; runpy.run_path({str(EXAMPLES / 'kv_cache.py')!r})"
    output = run_python(example + "['measure_against_torch'](1500)", env={"OMP_NUM_THREADS": "1"})
    appended, concatenated = map(float, re.findall(r"peak (\S+) times", output.stdout))
    assert appended < 1.4 < 1.9 < concatenated


def test_embedding_table_keeps_its_rows_and_never_doubles():
    example = runpy.run_path(str(EXAMPLES / "embedding_table.py"))
    table = example["table"]

    rng, expected = np.random.default_rng(0), {}
    for _ in range(30):
        for each in rng.choice(1_000_000, size=4096, replace=False).tolist():
            expected[each] = (expected.get(each, 0) + each % 10) / 2

    assert list(table.row_of) == list(expected)
    assert (table.weights.numpy() == np.float32(list(expected.values()))[:, None]).all()
    assert example["peak"] < 1.15 * table.weights.nbytes
