"""Real models, whole and in pieces: the table in docs/results.md.

PYTHONPATH=tests python tests/bench/splitting.py [--rounds N] [--onnx FILE ROWSxSHAPE]... [NAME...]

Each run is a fresh process. A model is split at 64 MiB. A library's whole program gets no setting
but a limit, which leaves it a quarter of what it needs beside its weights.
"""

import argparse
import io
import json
import os
import random
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from support import MIB, run

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MINILM = "Xenova/all-MiniLM-L6-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
THREADS = 2


def inputs_of(name, shape):
    numbers = np.random.default_rng(0)
    if name != "input_ids":
        return {name: numbers.standard_normal(shape, np.float32)}
    mask = np.arange(shape[1]) < numbers.integers(8, shape[1] + 1, (shape[0], 1))
    return {name: numbers.integers(1000, 20000, shape), "attention_mask": mask.astype(np.int64)}


def on_onnxruntime(source, shape, folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(source(folder), options)
    names = [each.name for each in session.get_inputs()]
    feed = dict.fromkeys(names, np.zeros(shape[:2], np.int64)) | inputs_of(names[0], shape)
    return lambda: session.run(None, feed)[0]


def downloaded(file, folder):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(ONNX_MINILM, f"onnx/{file}")


def fused(folder):
    from onnxruntime.transformers.optimizer import optimize_model

    if not (path := folder / "fused.onnx").exists():
        model = optimize_model(downloaded("model.onnx", folder), "bert", 12, 384, opt_level=0)
        model.save_model_to_file(str(path))
    return path


def exported(kind, name, shape, folder):
    if not (path := folder / f"{Path(name).name}.onnx").exists():
        import torch

        model = pretrained(kind, name)
        inputs = {k: torch.tensor(v) for k, v in inputs_of(model.main_input_name, shape).items()}
        axes = {name: {0: "batch"} for name in inputs}
        torch.onnx.export(
            model, (*inputs.values(),), path, input_names=[*inputs], dynamic_axes=axes, dynamo=False
        )
    return path


def pretrained(kind, name):
    import transformers

    model = getattr(transformers, kind).from_pretrained(name).eval()
    return model.encoder if "whisper" in name else model


def on_torch(kind, name, shape, folder):
    import torch

    torch.set_num_threads(THREADS)
    model = pretrained(kind, name)
    inputs = {k: torch.tensor(v) for k, v in inputs_of(model.main_input_name, shape).items()}
    return torch.inference_mode()(lambda: model(**inputs)[0].numpy())


def passages():
    chance, words = (
        random.Random(0),
        ["the", "river", "market", "engine", "winter", "letter", "of", "price", "in"],
    )
    return [" ".join(chance.choices(words, k=chance.randint(100, 200))) for _ in range(256)]


def with_fastembed(folder, **options):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    files = snapshot_download(ONNX_MINILM, allow_patterns=["*.json", "onnx/model.onnx"])
    TextEmbedding.add_custom_model("MiniLM", PoolingType.MEAN, True, ModelSource(ONNX_MINILM), 384)
    model = TextEmbedding("MiniLM", str(folder), THREADS, specific_model_path=files, **options)
    return lambda: np.stack(list(model.embed(passages(), batch_size=256)))


def with_sentence_transformers(folder):
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(THREADS)
    return partial(SentenceTransformer(MINILM, device="cpu").encode, passages(), batch_size=256)


def both_runtimes(label, kind, name, shape):
    source = partial(exported, kind, name, (2, *shape[1:]))
    return {
        f"{label}-onnx": (on_onnxruntime, source, shape),
        f"{label}-torch": (on_torch, kind, name, shape),
    }


TEXTS, IMAGES = (32, 384), (32, 3, 224, 224)
MODELS = {
    "minilm-onnx": (on_onnxruntime, partial(downloaded, "model.onnx"), TEXTS),
    "minilm-fused": (on_onnxruntime, fused, TEXTS),
    "minilm-dynamic-int8": (on_onnxruntime, partial(downloaded, "model_quantized.onnx"), TEXTS),
    **both_runtimes("cross-encoder", "AutoModelForSequenceClassification", CROSS_ENCODER, TEXTS),
    **both_runtimes("resnet-50", "AutoModelForImageClassification", "microsoft/resnet-50", IMAGES),
    "whisper-encoder-torch": (on_torch, "AutoModel", "openai/whisper-tiny", (8, 80, 3000)),
    # By default it cuts a batch into ones of 2,048 tokens.
    "fastembed": (partial(with_fastembed, max_batch_tokens=0),),
    "fastembed-small-batches": (with_fastembed,),
    "sentence-transformers": (with_sentence_transformers,),
}


def measure(name, folder, *shape):
    """In the child. `name` is one of MODELS, or a file."""
    import inferpool

    own = on_onnxruntime, lambda _: name, tuple(map(int, shape))
    load, *arguments = MODELS.get(name, own)
    call = load(*arguments, Path(folder))
    weights = inferpool.stats().live_bytes
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
    sys.stderr, started = io.StringIO(), time.perf_counter()
    try:
        result = call()
    finally:
        seconds, said, sys.stderr = time.perf_counter() - started, sys.stderr, sys.__stderr__
    status = Path("/proc/self/status").read_text()
    np.save(f"{folder}/result.npy", result)
    figures = {
        "seconds": seconds,
        "peak": int(status.partition("VmHWM:")[2].split()[0]) / 1024,
        "limit": weights + (inferpool.stats().peak_live_bytes - weights) // 4,
        "splits": inferpool.stats().splits,
        "why": said.getvalue().partition("is not split: ")[2].partition(" (pid")[0],
    }
    print(json.dumps(figures))


def run_once(folder, name, shape, **settings):
    settings |= {"enable": "1", "verbose": "1"}
    env = {f"INFERPOOL_{setting.upper()}": str(value) for setting, value in settings.items()}
    done = run([sys.executable, __file__, "--child", name, folder, *shape], env=env)
    return json.loads(done.stdout.splitlines()[-1]) | {"result": np.load(f"{folder}/result.npy")}


def row_for(folder, name, shape, rounds):
    pairs, is_library = [], len(MODELS.get(name, ())) == 1
    for argument in MODELS.get(name, ())[1:2] if not is_library else ():
        if callable(argument):
            argument(Path(folder))  # made here, so that the children do not import its maker
    for _ in range(rounds):
        whole = run_once(folder, name, shape)
        setting = {"limit": whole["limit"]} if is_library else {"split": "64MiB"}
        pairs.append((whole, run_once(folder, name, shape, **setting)))
    peaks, times = (
        [statistics.median(each[figure] for each in side) for side in zip(*pairs, strict=True)]
        for figure in ("peak", "seconds")
    )
    whole, split = pairs[-1]
    verdict = "yes" if split["splits"] else f"no: {split['why']}"
    if is_library:
        verdict += f", under a limit of {setting['limit'] / MIB:.0f} MiB"
    difference = np.abs(whole["result"] - split["result"]).max()
    cells = [
        Path(name).name,
        "x".join(map(str, shape or MODELS[name][-1] if not is_library else [256])),
    ]
    cells += [verdict, f"{peaks[0]:,.0f}", f"{peaks[1]:,.0f}", f"{times[1] / times[0]:.2f}"]
    return f"| {' | '.join(cells)} | {difference:.1g} |"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--onnx", nargs=2, action="append", default=[])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    given = parser.parse_args()
    if unknown := set(given.names) - set(MODELS):
        parser.error(f"no such model: {', '.join(unknown)}")
    chosen = [(name, ()) for name in given.names or MODELS]
    print("| Model | Batch | Split | Peak whole, MiB | Peak split | Time | Largest difference |")
    print("|---|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in chosen + [(file, shape.split("x")) for file, shape in given.onnx]:
            print(row_for(folder, name, shape, given.rounds), flush=True)


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
