"""Other finders and loaders work as without the pool, and NumPy is hooked all the same."""

import sys
import textwrap

import pytest

from support import run_python

PRELUDE = """
import copy, importlib, importlib.util, pickle, sys
from importlib.machinery import PathFinder, SourceFileLoader

def make_lazy(name):
    spec = importlib.util.find_spec(name)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])

class OldLoader:
    def load_module(self, name):
        print("loaded the old way")
        spec = PathFinder.find_spec(name)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]

def add_finder(**methods):
    sys.meta_path.insert(1, type("Finder", (), methods))
"""

USE_NUMPY = """
import numpy
array = numpy.ones(2**20)
print(type(numpy.__loader__).__name__, type(numpy.__spec__.loader).__name__)
if "inferpool" in sys.modules:
    assert sys.modules["inferpool"].stats().by_runtime["numpy"] >= array.nbytes
"""

PROGRAMS = {
    "only find_module": "add_finder(find_module=lambda name, path: None)",
    "find_module that finds": """
        add_finder(find_module=lambda name, path: OldLoader() if name == "numpy" else None)
    """,
    "only load_module": """
        spec = importlib.machinery.ModuleSpec("numpy", OldLoader())
        add_finder(find_spec=lambda name, *rest: spec if name == "numpy" else None)
    """,
    "load_module by hand": "importlib.util.find_spec('numpy').loader.load_module('numpy')",
    "lazy": "make_lazy('numpy'); print('numpy.linalg' in sys.modules)",
    "inspects the loader": """
        loader = importlib.util.find_spec("numpy").loader
        print(isinstance(loader, SourceFileLoader), loader == PathFinder.find_spec("numpy").loader)
        print(type(copy.copy(loader)), type(pickle.loads(pickle.dumps(loader))))
    """,
    "asks every other finder": """
        def find_spec(name, path, target=None):
            others = [each for each in sys.meta_path if getattr(each, "__name__", "") != "Finder"]
            return next(filter(None, (each.find_spec(name, path) for each in others)), None)
        add_finder(find_spec=find_spec)
    """,
    "wraps exec_module": """
        spec = importlib.util.find_spec("numpy")
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), print("ran"))
        sys.modules["numpy"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["numpy"])
    """,
    "calls every finder": """
        for finder in sys.meta_path if sys.version_info < (3, 12) else ():
            if "distutils" not in repr(finder) and "virtualenv" not in repr(finder):
                finder.find_module("no_such_module")
    """,
    "reloads": "import numpy; importlib.reload(numpy)",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_program_is_the_same_and_hooked(name):
    if "load_module" in name and sys.version_info >= (3, 15):
        pytest.skip("load_module is gone")
    source = PRELUDE + textwrap.dedent(PROGRAMS[name]) + USE_NUMPY
    pooled = run_python(source, env={"INFERPOOL_ENABLE": "1"})
    assert pooled.stdout == run_python(source).stdout
    assert "inferpool" not in pooled.stderr.replace("inferpool/", "")


def test_install_leaves_a_lazy_module_lazy():
    source = """
make_lazy("numpy"), make_lazy("onnxruntime")
import inferpool
inferpool.install("numpy", "onnxruntime")
assert "numpy.linalg" not in sys.modules
"""
    assert run_python(PRELUDE + source + USE_NUMPY).stderr == ""
