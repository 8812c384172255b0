"""The embedding model as Ray actors, each with a pool of its own, on a local cluster.

pip install ray huggingface-hub onnxruntime "tokenizers<1"
python ray_actors.py
"""

import os
import tempfile
from pathlib import Path
from typing import Any

# Without these Ray binds to the machine's outward address and reports usage.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import ray

import inferpool

VARIABLES = {
    "INFERPOOL_ENABLE": "onnxruntime",
    "INFERPOOL_LIMIT": "192MiB",
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONPATH": str(Path(__file__).resolve().parent),
    "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
}


class Embedder:
    def embed(self, texts: list[str]) -> list[list[float]]:
        from embedding_model import embed, tokenize

        return embed(tokenize(texts))

    def stats(self) -> inferpool.Stats:
        return inferpool.stats()


def start_local_cluster(home: str) -> None:
    # Even with usage statistics off, Ray asks the clouds' metadata services where it runs,
    # unless it finds a cluster description in the home folder.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ["HOME"] = home
    ray.init(
        address="local",
        num_cpus=2,
        include_dashboard=False,
        object_store_memory=100 << 20,
        runtime_env={"env_vars": VARIABLES},
    )


def main() -> None:
    actors: list[Any] = [ray.remote(Embedder).remote() for _ in range(2)]
    for actor in actors:
        try:
            # Its result alone is too large, so splitting cannot help.
            ray.get(actor.embed.remote(["word " * 500] * 512))
        except Exception as error:
            if not inferpool.is_limit_error(error):
                raise
            print("a batch too large for the limit was refused")
        (vector,) = ray.get(actor.embed.remote(["the actor still answers"]))
        held = ray.get(actor.stats.remote()).by_runtime["onnxruntime"]
        print(f"then {len(vector)} dimensions from {vector[0]:.6f}; {held >> 20} MiB in the pool")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start_local_cluster(scratch)
        try:
            main()
        finally:
            ray.shutdown()
