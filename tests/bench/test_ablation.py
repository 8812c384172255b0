import re
import sys
from pathlib import Path

from support import MIB, PROJECT, run

SCRIPT = Path(__file__).with_name("ablation.py")


def test_each_constant_that_it_overrides_is_still_defined():
    places = re.findall(r'\("(\w+/\w+\.[ch])", "(\w+)"', SCRIPT.read_text())
    assert places
    for file, constant in places:
        assert f"#define {constant} " in (PROJECT / "native/src" / file).read_text()


def test_a_mechanism_is_left_out_on_each_kind_of_workload(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text(f"id,lower,upper,size\na,0,1,{8 * MIB}\nb,0,2,{MIB}\nc,1,2,{16 * MIB}\n")
    briefly = ["--rounds", 1, "--requests", 1, "--idle", 0, "--scale", 1, "--without", "moves"]
    table = run([sys.executable, SCRIPT, *briefly, "calls", "frames", trace]).stdout
    assert re.search(r"64 B at random, ns +whole [1-9]\S* +moves \d", table)
    assert re.search(r"frames\n +seconds +whole", table)
    assert re.search(r"moved_bytes +whole [1-9]\S* +moves 0\.000\n$", table)
