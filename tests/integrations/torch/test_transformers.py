import pytest

from support import MIB, run_python

pytestmark = pytest.mark.large

# Knows nothing of inferpool.
EMBED = """
import hashlib, torch
from transformers import AutoModel, AutoTokenizer

name = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
for texts in (["A short one."], ["Pages follow the tensors. " * n for n in range(1, 30, 4)]):
    with torch.inference_mode():
        states = model(**tokenizer(texts, padding=True, return_tensors="pt")).last_hidden_state
    print(hashlib.sha256(states.numpy()).hexdigest())
"""

REPORT = """
import inferpool
print(inferpool.stats().by_runtime["torch"], states.nbytes, inferpool.stats().peak_live_bytes)
"""


def test_an_unmodified_program_gives_the_same_embeddings_on_the_pool():
    expected = run_python(EMBED).stdout.splitlines()
    hooked = run_python(EMBED + REPORT, env={"INFERPOOL_ENABLE": "1"})
    *digests, report = hooked.stdout.splitlines()
    held, result_bytes, peak = map(int, report.split())
    assert len(digests) == 2
    assert digests == expected
    assert held >= result_bytes > MIB
    assert peak > 8 * result_bytes
    assert "inferpool" not in hooked.stderr
