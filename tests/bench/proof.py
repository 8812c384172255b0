"""What a worker's first proof of BERT-base costs: PYTHONPATH=tests python tests/bench/proof.py"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import psutil
from splitting import TEXTS, exported, inputs_of

from support import MIB, run

BERT = "google-bert/bert-base-uncased"


def resident_bytes():
    import inferpool

    gc.collect()
    inferpool.trim()
    return psutil.Process().memory_info().rss


def measure(path):
    import onnxruntime

    from inferpool.integrations.onnxruntime._records import sessions
    from inferpool.integrations.onnxruntime._splitting import batch_of

    session = onnxruntime.InferenceSession(path)
    record, outputs = sessions[session._sess], [each.name for each in session.get_outputs()]
    if record.graph:
        raise SystemExit("the graph was read at loading, so that would not be counted")
    feed = inputs_of("input_ids", TEXTS)
    before, started = resident_bytes(), time.perf_counter()
    batch_of(session._sess, record, outputs, None, feed)
    seconds = time.perf_counter() - started
    print(f"{seconds:.2f} s, and {(resident_bytes() - before) / MIB:.1f} MiB left")


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = exported("AutoModelForSequenceClassification", BERT, (2, TEXTS[1]), Path(folder))
        time.sleep(2)  # the graph of a newer file is read at loading
        env = {"INFERPOOL_ENABLE": "1", "ORT_DISABLE_TELEMETRY": "1"}
        for _ in range(3):
            print(run([sys.executable, __file__, path], env=env).stdout, end="")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
