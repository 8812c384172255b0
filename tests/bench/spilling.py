"""What spilling costs while the machine has memory to spare: the least that it can cost.

PYTHONPATH=tests python tests/bench/spilling.py FOLDER [ROUNDS]

Under real pressure the disk's speed decides. `pytest tests/guest -k three_times -s` prints times
for that, but there the processor is emulated and the disk is the host's cache.
"""

import statistics
import sys

from support import run_python

JOB = """
import time, numpy as np, inferpool
signal = np.arange(12_000_000, dtype="f4") % 441

def spectrogram():
    frames = np.lib.stride_tricks.sliding_window_view(signal, 512)[::128] * np.hanning(512)
    return np.abs(np.fft.rfft(frames)).sum()

def large_blocks():
    for _ in range(20):
        np.ones(32 << 20, "u1")

def small_blocks():
    for _ in range(300_000):
        np.empty(1000, "u1")

for job in (spectrogram, large_blocks, small_blocks):
    start = time.perf_counter()
    job()
    print(job.__name__, time.perf_counter() - start)
"""


def main(folder, rounds="3"):
    ways = {
        "spilling off": {"INFERPOOL_LIMIT": "4GiB"},
        "on, and unused": {"INFERPOOL_LIMIT": "4GiB", "INFERPOOL_SPILL": folder},
        "on, under 64 MiB": {"INFERPOOL_LIMIT": "64MiB", "INFERPOOL_SPILL": folder},
    }
    seconds = {}
    for _ in range(int(rounds)):
        for way, env in ways.items():
            for line in run_python(JOB, env=env | {"INFERPOOL_ENABLE": "1"}).stdout.splitlines():
                job, taken = line.split()
                seconds.setdefault((job, way), []).append(float(taken))
    for (job, way), each in sorted(seconds.items()):
        spread = f"{min(each):.2f} to {max(each):.2f}"
        print(f"{job:<14}{way:<18}{statistics.median(each):6.2f} s ({spread})")


if __name__ == "__main__":
    main(*sys.argv[1:])
