import re
from pathlib import Path

MANUAL = Path(__file__).parents[3] / "docs" / "tensors.md"


def test_the_manuals_examples_run():
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), flags=re.DOTALL)
    names = {}
    exec("\n".join(examples), names)
    assert len(examples) == 3
    assert names["cache"] in names["pool"].tensors()
