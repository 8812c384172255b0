"""What users install, tried outside the checkout in environments of their own."""

import ast
import re
import sys
import zipfile

import pytest

from support import PROJECT, run

pytestmark = pytest.mark.large

# What users import and run, and what the package loads by a name that it computes.
ENTRY_POINTS = (
    r"_inferpool_start|inferpool\.(cli\.\w+|integrations\.([a-z]\w*(\._hook|\._shim)?|_startup))"
)
UNOPTIMIZED = "-Csetup-args=-Dbuildtype=plain"  # which compiles sooner
PROGRAM = """
import numpy, inferpool
array = numpy.ones(2**20)
assert inferpool.stats().by_runtime["numpy"] >= array.nbytes
assert inferpool.Pool().zeros(5).numpy().sum() == 0
"""


def install(requirement, folder, *options):
    run([sys.executable, "-m", "venv", "--without-pip", folder])
    python = folder / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    run([*pip, "install", "--no-compile", *options, requirement])
    return python


def test_it_is_one_manylinux_package_with_nothing_grafted_in(wheel):
    assert "-abi3-manylinux" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    top_level = {name.split("/")[0] for name in names if ".dist-info" not in name}
    assert top_level == {"inferpool", "inferpool.pth", "inferpool.start", "_inferpool_start.py"}
    assert not [name for name in names if name.endswith((".c", ".cpp", ".build", ".pyc"))]


def modules_named_in(source):
    """Those that it imports, or names in a string."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_it_holds_no_module_that_only_tests_use(wheel):
    archive = zipfile.ZipFile(wheel)
    files = {
        name.split(".")[0].removesuffix("/__init__").replace("/", "."): name
        for name in archive.namelist()
        if name.endswith((".py", ".so")) and not name.startswith("inferpool/lib/")
    }
    reached, pending = set(), [name for name in files if re.fullmatch(ENTRY_POINTS, name)]
    while pending:
        module = pending.pop()
        if module and module not in reached:
            reached.add(module)
            pending.append(module.rpartition(".")[0])
            if files.get(module, "").endswith(".py"):
                pending += modules_named_in(archive.read(files[module]))
    assert files.keys() - reached == set()


def test_it_runs_with_no_compiler_no_root_and_nothing_writable(wheel, tmp_path):
    python = install(wheel, tmp_path)
    sandbox = ["bwrap", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    sandbox += ["--remount-ro", "/dev", "--unshare-user", "--uid", "65534", "--cap-drop", "ALL"]
    sandbox += ["--chdir", "/", "--setenv", "PATH", python.parent]
    confined = "import os; assert os.getuid() == 65534 and not os.access('/tmp', os.W_OK)"
    run([*sandbox, "inferpool", "run", "--limit", "auto", "python", "-c", confined + PROGRAM])
    assert "No problems found" in run([*sandbox, "inferpool", "doctor"]).stdout


def test_installing_from_git(tmp_path):
    python = install(f"git+file://{PROJECT}", tmp_path, UNOPTIMIZED)
    run([python, "-c", PROGRAM], env={"INFERPOOL_ENABLE": "numpy"}, cwd=tmp_path)


@pytest.mark.matrix
def test_a_plain_editable_install_activates(tmp_path):
    checkout = tmp_path / "checkout"
    run(["git", "clone", "-q", PROJECT, checkout])
    python = install(f"--editable={checkout}", tmp_path / "venv", UNOPTIMIZED)
    with (checkout / "allocator/__init__.py").open("a") as source:
        source.write("edited = True\n")
    run([python, "-c", PROGRAM + "inferpool.edited"], env={"INFERPOOL_ENABLE": "1"}, cwd=tmp_path)
