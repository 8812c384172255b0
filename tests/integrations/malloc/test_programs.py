"""Ordinary programs print the same with the library as without, at a tiny limit too."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from support import run
from support.preload import PRELOADED
from support.profiles import report_of

SUM_JAVA = """
import java.util.*;
import java.util.stream.*;
import java.util.zip.*;
class Sum {
    static long checksum(int seed) {
        var bytes = new byte[4 << 20];
        new Random(seed).nextBytes(bytes);
        var direct = java.nio.ByteBuffer.allocateDirect(bytes.length).put(bytes).flip();
        var sum = new CRC32();
        sum.update(direct);
        return sum.getValue();
    }
    public static void main(String[] words) {
        System.out.println(IntStream.range(0, 16).parallel().mapToLong(Sum::checksum).sum());
    }
}
"""
SUM_JS = """
const { Worker, isMainThread } = require("worker_threads"), zlib = require("zlib");
const data = Buffer.alloc(20 << 20, "some text");
const again = zlib.gunzipSync(zlib.gzipSync(data));
console.log(require("crypto").createHash("md5").update(again).digest("hex"));
if (isMainThread) {
    console.log(require("child_process").execSync("seq 100000").length);
    new Worker(__filename);
}
"""
GIT = "git -c user.name=a -c user.email=a@example.com"
QUICK = {
    "sort": "seq 300000 | rev | sort -S 30M --parallel=2 | cksum",
    "cc": f"cc -O2 -D_GNU_SOURCE -pthread -shared -fPIC {Path(__file__).with_name('early.c')}"
    " -o out && cksum out",
    "git": f"git init -q . && for n in 1 2 3; do seq $n 200000 > file; git add file; {GIT} commit"
    " -qm $n; done && git gc -q && git fsck && git log -p --format=%T | cksum",
}
SLOW = {
    "c++": "echo '#include <regex>\nstd::regex r(\"a\");' | c++ -O1 -xc++ -S - -o - | cksum",
    "rustc": "echo 'fn main() { println!(\"{}\", vec![1; 1 << 22].iter().sum::<i32>()) }' | rustc -"
    " -o app && ./app",
    "java": "java Sum.java",
    "node": "node sum.js",
    "perl": "perl -e '$s .= $_ for 1 .. 2e6; fork ? wait : print length $s'",
    "xz": "seq 1000000 | xz -T2 -1 | xz -d | cksum",
}
# rustc has jemalloc built in, and only the linker that it starts is pooled.
NOTICES = r"inferpool: (rustc stays off the pool|.* holds an earlier recording).*\n"
each_limit = pytest.mark.parametrize("limit", ["none", "1MiB"])


def output_of(script, folder, env):
    folder.mkdir()
    (folder / "Sum.java").write_text(SUM_JAVA)
    (folder / "sum.js").write_text(SUM_JS)
    return run(["bash", "-e", "-o", "pipefail", "-c", script], cwd=folder, env=env)


@each_limit
@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.matrix) for name in SLOW)]
)
def test_a_program_prints_the_same(name, limit, tmp_path):
    assert shutil.which(name), f"{name} is not installed"
    script = (QUICK | SLOW)[name]
    plain = output_of(script, tmp_path / "plain", {})
    # Not INFERPOOL_VERBOSE, since coreutils close standard error before they exit.
    settings = {"INFERPOOL_LIMIT": limit, "INFERPOOL_TRACE": str(tmp_path / "run.ipool")}
    pooled = output_of(script, tmp_path / "pooled", PRELOADED | settings)
    assert pooled.stdout == plain.stdout != ""
    assert re.sub(NOTICES, "", pooled.stderr) == plain.stderr
    assert any(report_of(path)["peak_live_bytes"] for path in tmp_path.glob("run.ipool*"))


@pytest.mark.matrix
@pytest.mark.parametrize("suite", ["threading", "thread", "subprocess", "mmap", "fork1"])
def test_cpythons_own_tests_fail_no_more(suite, tmp_path):
    def failures(env):
        command = [sys.executable, "-m", "test", "-v", f"test_{suite}"]
        log = run(command, cwd=tmp_path, env=env, check=False, timeout=500).stdout
        assert re.search(r"^Ran [1-9]", log, re.MULTILINE), log
        return set(re.findall(r"^(?:FAIL|ERROR): .*", log, re.MULTILINE))

    plain = failures({})
    assert failures(PRELOADED) <= plain
    assert failures(PRELOADED | {"INFERPOOL_LIMIT": "1MiB"}) <= plain
