import runpy
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_kv_cache_holds_the_accepted_tokens(capsys):
    example = runpy.run_path(str(EXAMPLES / "kv_cache.py"))

    rng, draw = np.random.default_rng(0), example["random_tokens"]
    keys, values = [draw(rng, 100)], [draw(rng, 100)]
    for _ in range(200):
        keys.append(draw(rng, 4)[:3])
        values.append(draw(rng, 4)[:3])
        query = draw(rng, 1)[0]
    keys, values = np.concatenate(keys), np.concatenate(values)

    np.testing.assert_array_equal(example["keys"], keys)
    np.testing.assert_allclose(example["context"], example["attend"](query, keys, values), 1e-4)
    assert "700 tokens" in capsys.readouterr().out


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
