"""The CSV file as people and spreadsheets save it."""

import pytest

from inferpool.profiler._replay.schedule import load_schedule
from inferpool.profiler._replay.table import ReplayError, read_table

HEADER = "id,lower,upper,size\n"
PLAIN = HEADER + "a,0,1000,1234\nb,1000,2500,1048576\n"
BLOCKS = [(0, 1000, 1234), (1000, 2500, 1048576)]

SPELLINGS = {
    "plain": PLAIN.encode(),
    "byte order mark, CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "pasted": f"```csv\n{PLAIN}```\n".replace("4", "\N{FULLWIDTH DIGIT FOUR}").encode(),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "UTF-16, tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": PLAIN.replace("a,", "é,").encode("cp1252"),
    "title, gaps, total": f"sep=,\nMy trace\n\n{PLAIN},,,\n\nTotal,,,1049810\n".encode(),
    "other order": b" Size ,Note,UPPER,Lower\n1234,x,1000,0\n1048576,,2500,1000\n",
    "English groups": (HEADER + 'a,0,"1,000","1,234"\nb,"1,000","2,500","1,048,576"').encode(),
    "German groups": b"id;lower;upper;size\na;0;1.000;1.234\nb;1.000;2.500;1.048.576",
    "decimals": b"id;lower;upper;size\na;0,00;1000,00;1.234,00\nb;1E+03;2,5E+03;1 048 576",
    "kept as text": (HEADER + 'a,\'0,="1000",1234.0\nb,1000,2500,1048576').encode(),
}


@pytest.mark.parametrize("data", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_blocks(data):
    assert read_table(data, "t.csv") == BLOCKS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "columns id,lower,upper,size"),
        ("id,lower,size\n1,2,3", "line 1 lacks 'upper'"),
        ("PK\x03\x04", "save or unpack it as CSV"),
        ("lower,upper,size,size", "names a column twice"),
        (HEADER + "a,0,1,big", "line 2: size 'big' is not a number"),
        (HEADER + "a,0,1", "line 2: size '' is not a number"),
        (HEADER + "a,0,1,1.5", "not a whole number"),
        (HEADER + "a,0,1,1.000", "could be a decimal"),
        (HEADER + "a,0,1,1,024", "more cells than the header"),
        (HEADER + "a,0,1,1e30", "too large"),
        (HEADER + "a,0,1,-4", "negative"),
        (HEADER + "a,0,1,4\nb,5,4,4", "line 3: upper 4 is before lower 5"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(ReplayError, match=message):
        read_table(text.encode(), "t.csv")


def test_a_block_is_gone_at_its_upper_bound(tmp_path):
    (tmp_path / "t.csv").write_text(HEADER + "a,5,9,1\nb,0,5,1\nnever,3,3,1\n")
    assert load_schedule(tmp_path / "t.csv").steps.tolist() == [1, ~1, 0, ~0]
