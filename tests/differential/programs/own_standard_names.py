"""A program has modules of its own whose names are also standard ones."""

import sys
from pathlib import Path

for name in ("copy", "dataclasses", "heapq", "queue"):
    Path(f"{name}.py").write_text(f"print('my {name} loads')\nowner = 'me'\n")
sys.path.insert(0, str(Path.cwd()))

import numpy as np  # noqa: E402

print(np.arange(1 << 18).sum())
for name in ("copy", "dataclasses", "heapq", "queue"):
    print(name, getattr(__import__(name), "owner", "Python"))
