"""Does the report's advice pay? Record each program, apply the first advice and `--fit`, run again.

python tests/bench/advice/measure.py [--keep FOLDER] [PROGRAM...]

A program ends with an error if any of its requests fails. Advice that is no variable is passed to
it as ADVICE. The peak is sampled from outside: the anonymous and shared memory of all its processes
by PSS, plus their mapped files, each in full and once, whoever else on the machine maps them.
Under `--memory` it is their PSS, which is what that option bounds.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

PROGRAMS = Path(__file__).resolve().with_name("programs")
INFERPOOL = [sys.executable, "-m", "inferpool.cli"]
MIB = 1 << 20
TOLERANCE = 0.25
MAPPING = re.compile(
    r"^\S+ .... (\w+ \S+ [1-9]\d*) (?s:.*?)^Rss: +(\d+)(?s:.*?)^Anonymous: +(\d+)", re.MULTILINE
)


@cache
def mapped_files(pid, _resident):
    """KiB of each part of a file. It is slow, so it is read again only when their sum changes."""
    text = Path(f"/proc/{pid}/smaps").read_text()
    parts = Counter()
    for place, resident, copied in MAPPING.findall(text):
        parts[place] = max(parts[place], int(resident) - int(copied))
    return parts


def memory_of(root, is_limited):
    own, files = 0, Counter()
    for process in root, *root.children(recursive=True):
        with suppress(OSError, KeyError):
            text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            text += Path(f"/proc/{process.pid}/status").read_text()
            kib = {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
            own += kib["Pss"] if is_limited else kib["Pss_Anon"] + kib["Pss_Shmem"]
            if not is_limited:
                files |= mapped_files(process.pid, kib["RssFile"] >> 12)
    return (own + files.total()) << 10


def run(prefix, program, folder, **variables):
    """The peak until the program prints that its traffic is over, or None if it fails."""
    variables |= {"ORT_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
    variables["XDG_CACHE_HOME"] = str(folder)  # for the weight store
    variables["HF_HOME"] = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    with tempfile.TemporaryFile() as output:
        command = [*INFERPOOL, *map(str, prefix), "--", sys.executable, "-B", program]
        process, peak = psutil.Popen(command, env=os.environ | variables, stdout=output), 0
        while process.poll() is None and not os.fstat(output.fileno()).st_size:
            began = time.process_time()
            with suppress(psutil.Error):
                peak = max(peak, memory_of(process, "--memory" in prefix))
            time.sleep(0.03 + min(5 * (time.process_time() - began), 0.3))
        return None if process.wait() else peak


def as_variables(option):
    pairs = [word.partition("=") for word in (option or "").split()]
    if all(equals for _, equals, _ in pairs):
        return {name: value for name, _, value in pairs}
    return {"ADVICE": option}


def measure(program, folder):
    """A row of the table, and whether both the saving and the fit held."""
    profile, saved_peak = folder / f"{program.stem}.ipool", folder / f"{program.stem}.peak"
    if not saved_peak.exists():
        if not (peak := run(["profile", "-o", profile], program, folder)):
            sys.exit(f"{program} failed")
        saved_peak.write_text(str(peak))
    before = int(saved_peak.read_text())
    # Nothing fits in 1 MiB, so the answer is about the smallest size that does.
    report = json.loads(
        subprocess.check_output([*INFERPOOL, "report", "--json", "--fit", "1MiB", profile])
    )
    advice, fit = report["savings"][0], report["fit"]
    # The fit must hold on the first start, which fills the weight store.
    shutil.rmtree(folder / "inferpool", ignore_errors=True)
    options = shlex.split(fit["command"].partition(" -- ")[0])[1:]
    fitted = run(options, program, folder, **as_variables(fit["relies_on"]))
    saved = before - (run(["run"], program, folder, **as_variables(advice["option"])) or before)
    cells = [
        program.stem,
        before // MIB,
        f"`{advice['option']}`",
        advice["bytes"] // MIB,
        saved // MIB,
        f"`{fit['command'].removeprefix('inferpool run ').removesuffix(' -- COMMAND')}`",
        fitted // MIB if fitted else "failed",
    ]
    pays = abs(saved - advice["bytes"]) <= TOLERANCE * advice["bytes"]
    return cells, pays and bool(fitted) and fitted <= fit["memory_bytes"]


def main(programs, folder):
    print("| Program | Peak | First advice | Predicted | Saved | Smallest fit | Peak there |")
    print("|---|--:|---|--:|--:|---|--:|")
    missed = []
    for program in programs:
        cells, has_held = measure(program, folder)
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        missed += [program.stem] * (not has_held)
    return f"missed: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", nargs="*", type=lambda name: PROGRAMS / f"{name}.py")
    parser.add_argument("--keep", type=Path, help="a folder of recordings, to fill and to reuse")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        kept = (given.keep or Path(temporary)).resolve()
        kept.mkdir(exist_ok=True)
        sys.exit(main(given.programs or sorted(PROGRAMS.glob("[!_]*.py")), kept))
