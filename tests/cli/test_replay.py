"""`inferpool replay`."""

import json

import pytest

from support import MIB, run_cli
from support.profiles import write_events

# The hole that block 0 leaves is too small for block 2. 48 are live at most.
TABLE = "id,lower,upper,size\n0,0,2,16\n1,1,4,16\n2,2,4,32\n"


def test_a_table_is_scaled_and_every_block_is_touched(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    result = json.loads(run_cli("replay", tmp_path / "t.csv", "--scale", MIB, "--json").stdout)
    assert (result["blocks"], result["peak_live_bytes"]) == (3, 48 * MIB)
    assert result["resident_over_live"] == result["peak_resident_bytes"] / (48 * MIB)
    assert 1 <= result["resident_over_live"] < 1.15
    assert result["process_growth_bytes"] == pytest.approx(48 * MIB, rel=0.15)


def test_a_profile_is_replayed(tmp_path):
    write_events(tmp_path / "p", [(1, 8 * MIB), (2, 4 * MIB), (1, ~0), (9, ~0), (1, 6 * MIB)])
    lines = run_cli("replay", tmp_path / "p").stdout.splitlines()
    assert lines[0].startswith("peak resident / peak live  1.")
    assert lines[1].endswith(" 12.0 MiB")


@pytest.mark.parametrize(
    ("scale", "env", "message"),
    [
        ("1e300", {}, "lower --scale"),
        ("nan", {}, "a number above 0"),
        (MIB, {"INFERPOOL_LIMIT": "20MiB"}, "inferpool: refused"),
    ],
)
def test_what_cannot_be_replayed_gets_a_message(tmp_path, scale, env, message):
    (tmp_path / "t.csv").write_text(TABLE)
    done = run_cli("replay", tmp_path / "t.csv", "--scale", scale, env=env, check=False)
    assert done.returncode == 2
    assert message in done.stderr
