"""An import hook from before `find_spec` watches what is loaded."""

import sys


class Auditor:
    def __init__(self):
        self.asked_for = set()

    def find_module(self, fullname, path=None):
        self.asked_for.add(fullname)


auditor = Auditor()
sys.meta_path.insert(-1, auditor)

import numpy as np  # noqa: E402

print("numpy" in auditor.asked_for, np.ones(1_000_000).sum())
