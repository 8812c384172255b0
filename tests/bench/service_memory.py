"""The README's picture: the example service's memory before, under and after traffic.

PYTHONPATH=tests python tests/bench/service_memory.py CHART [ROUNDS [SECONDS]]
"""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from matplotlib.figure import Figure

from support import MIB
from support.service import preloading_gunicorn, serving

WORKERS, CLIENTS = 4, 8
WAYS = {
    "as it comes": ({}, "#000000"),
    "inferpool run": ({"enable": "1"}, "#0072b2"),
    "inferpool run --memory 512MiB": ({"memory": "512MiB"}, "#d55e00"),
}
SAMPLES = 160


def client(service, seed, start, end):
    """Queries, and one request in ten a batch of documents.

    Returns how many were served, the seconds that each query took, and when it had its last answer.
    """
    draw, served, waits = random.Random(seed), 0, []
    time.sleep(max(0, start - time.monotonic()))
    while time.monotonic() < end:
        is_batch = served % 10 == seed
        rows, words = (draw.randint(1, 8), (128, 400)) if is_batch else (1, (8, 48))
        sent = time.monotonic()
        assert service.embed(["word " * draw.randint(*words)] * rows)[0] == 200
        served += 1
        if not is_batch:
            waits.append(time.monotonic() - sent)
    return served, waits, time.monotonic()


def total_pss():
    return sum(each.memory_full_info().pss for each in psutil.Process().children(recursive=True))


def measure(settings, moments, traffic):
    server = serving(preloading_gunicorn, workers=WORKERS, **settings)
    with server as service, ThreadPoolExecutor(CLIENTS) as clients:
        zero, memory = time.monotonic(), []
        sent = [
            clients.submit(client, service, seed, *(zero + at for at in traffic))
            for seed in range(CLIENTS)
        ]
        for moment in moments:
            time.sleep(max(0, zero + moment - time.monotonic()))
            memory.append(total_pss() / MIB)
        served, waits, ends = zip(*(each.result() for each in sent), strict=True)
        rate = sum(served) / (max(ends) - zero - traffic[0])
        return memory, rate, 1000 * np.percentile(np.concatenate(waits), 95)


def draw(memory, moments, traffic, path):
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes = figure.add_subplot()
    axes.axvspan(*traffic, color="#f0f0f0")
    axes.text(np.mean(traffic), 15, f"{CLIENTS} clients send requests", ha="center", color="#555")
    for name, runs in memory.items():
        colour, median = WAYS[name][1], np.median(runs, axis=0)
        axes.fill_between(moments, np.min(runs, 0), np.max(runs, 0), color=colour, alpha=0.2, lw=0)
        axes.plot(moments, median, color=colour, linewidth=2, label=name)
    axes.legend(loc="upper left", frameon=False)
    title = f"MiniLM on {WORKERS} workers: the median and range of {len(runs)} runs"
    axes.set_title(title, loc="left")
    axes.set(xlabel="seconds", ylabel="memory of all processes, MiB", xlim=(0, moments[-1]))
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def spread(values):
    return f"{np.median(values):,.0f} ({min(values):,.0f}-{max(values):,.0f})"


def main(path, rounds=5, seconds=22):
    moments, traffic = np.linspace(0, seconds, SAMPLES), (0.1 * seconds, 0.65 * seconds)
    memory, served, p95 = ({name: [] for name in WAYS} for _ in range(3))
    for round_ in range(rounds):
        for name in list(WAYS)[:: -1 if round_ % 2 else 1]:
            samples, rate, wait = measure(WAYS[name][0], moments, traffic)
            memory[name].append(samples)
            served[name].append(60 * rate)
            p95[name].append(wait)
    draw(memory, moments, traffic, path)
    for name, runs in memory.items():
        sizes = np.array(runs)
        loaded, peak, idle = map(spread, (sizes[:, 0], sizes.max(axis=1), sizes[:, -1]))
        print(f"{name}: loaded {loaded}, peak {peak}, idle {idle} MiB;", end=" ")
        print(f"{spread(served[name])} served a minute; queries' p95 {spread(p95[name])} ms")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
