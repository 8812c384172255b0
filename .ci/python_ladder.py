"""An import-linter contract: each package of inferpool uses only those on lower rungs.

The stock layers contract would miss two things: the lowest rung is the root's own modules, which
share no package, and a module that is named in a string is used as much as one that is imported.
"""

import ast
from importlib.util import find_spec
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output

ROOT = "inferpool"


def source_of(module):
    path = Path(find_spec(ROOT).origin).parent.joinpath(*module.split(".")[1:])
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()


def named_in_strings(module):
    for node in ast.walk(ast.parse(source_of(module))):
        if isinstance(node, ast.Constant) and str(node.value).startswith(f"{ROOT}."):
            yield node.value


class Ladder(Contract):
    packages = fields.ListField(subfield=fields.StringField())
    root_stands_with = fields.StringField()

    def rung_of(self, module):
        package = self.root_stands_with if module == ROOT else module.split(".")[1]
        return self.packages.index(package) if package in self.packages else -1

    def check(self, graph, verbose):
        breaches = [
            f"{package} has no rung"
            for package in graph.find_children(ROOT)
            if graph.find_children(package) and self.rung_of(package) < 0
        ]
        for module in graph.modules:
            used = {*graph.find_modules_directly_imported_by(module), *named_in_strings(module)}
            above = (name for name in used if self.rung_of(name) > self.rung_of(module))
            breaches += (f"{module} uses {name}, which is above it" for name in above)
        return ContractCheck(kept=not breaches, metadata={"breaches": sorted(breaches)})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach)
