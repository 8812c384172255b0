"""Record and judge the corpus, and print its confusion table.

build/venv-all/bin/python tests/profiler/corpus/judge.py [--keep FOLDER] [PROGRAM...]

A program's first line begins with its right verdict; these are model-labelled. A comment says
which line must be `# blamed`, or is `# innocent`. The rules were made with the programs in
`tuning`. Those in `fresh` were written afterwards, but the rules have changed since. So the corpus
guards against regressions, and does not measure how often the rules are right.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inferpool.profiler._analysis import analyse
from inferpool.profiler._report import build_report

HERE = Path(__file__).resolve().parent
VERDICTS = ("tensor_leak", "outside_growth", "retained_cache", "oversized_request", "healthy")


def record(program, folder):
    profile = folder / f"{program.stem}.ipool"
    if not profile.exists():
        variables = {"PYTHONPATH": str(HERE), "ORT_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-m", "inferpool.cli", "profile", "-o", profile, "--"]
        with tempfile.TemporaryDirectory() as scratch:
            # Through pipes, which also waits for processes that outlive the first.
            done = subprocess.run(
                [*command, sys.executable, "-B", program],
                env=os.environ | variables,
                cwd=scratch,
                capture_output=True,
                text=True,
                timeout=300,
            )
        if done.returncode > 0:
            profile.unlink()
            sys.exit(f"{program} failed:\n{done.stderr}")
    return profile


def names_the_right_line(program, finding):
    lines = program.read_text().splitlines()
    named = re.search(rf"{program.name}:(\d+) ", finding["line"] or "")
    line = lines[int(named[1]) - 1] if named else ""
    must_name = any(text.endswith("# blamed") for text in lines)
    return line.endswith("# blamed") if must_name else not line.endswith("# innocent")


def print_table(title, counts):
    right = sum(count for (label, verdict), count in counts.items() if label == verdict)
    print(f"\n{title}: {right} of {counts.total()} right\n")
    print("| Label \\ verdict |", " | ".join(VERDICTS), "|\n" + "|---" * 6 + "|")
    for label in VERDICTS:
        print(f"| {label} |", " | ".join(str(counts[label, kind]) for kind in VERDICTS), "|")


def main(programs, folder):
    tables, wrong = {}, 0
    with ThreadPoolExecutor(2) as workers:
        profiles = workers.map(lambda program: record(program, folder), programs)
        for program, profile in zip(programs, profiles, strict=True):
            label = re.match(r'"""(\w+):', program.read_text())[1]
            finding = build_report(analyse(profile))["findings"][0]
            tables.setdefault(program.parent.name, Counter())[label, finding["verdict"]] += 1
            if finding["verdict"] != label or not names_the_right_line(program, finding):
                wrong += 1
                print(
                    f"{program.stem} is {label}, and got {finding['verdict']}: {finding['summary']}"
                )
    for title, counts in tables.items():
        print_table(title, counts)
    return bool(wrong)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", nargs="*", type=lambda name: Path(name).resolve())
    parser.add_argument("--keep", type=Path, help="a folder of recordings, to fill and to reuse")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        kept = (given.keep or Path(temporary)).resolve()
        kept.mkdir(exist_ok=True)
        sys.exit(main(given.programs or sorted(HERE.glob("*/*.py")), kept))
