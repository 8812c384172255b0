"""A Linux guest under qemu's software emulation, where cgroups and the OOM killer are real.

It sees this machine's files read-only, has an empty disk at /dev/scratch, and has no network.
"""

import json
import lzma
import re
import shlex
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

from support.children import run, started

TESTS = Path(__file__).parents[1]
KERNEL = TESTS.parent / "build/guest-kernel"
REPLY = "reply: "
_MEBIBYTES = 1536
_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "virtio_blk", "crc32c_generic", "ext4")
_CGROUP_MOUNTS = {1: "-t cgroup -o memory", 2: "-t cgroup2"}
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in {modules}; do insmod /$module; done
mount -t 9p -o trans=virtio,ro,cache=loose,msize=262144 files /files
mount -t proc proc /files/proc
mount -t sysfs sysfs /files/sys
mount {cgroup} cgroup /files/sys/fs/cgroup
mount -t devtmpfs devices /files/dev
mkdir /files/dev/shm /files/dev/scratch
mount -t ext4 /files/dev/vda /files/dev/scratch
mount -t tmpfs shm /files/dev/shm
stty -echo
PYTHONPATH={tests} OPENBLAS_NUM_THREADS=1 ORT_DISABLE_TELEMETRY=1 \\
    chroot /files {python} -B -m guest.agent
poweroff -f
"""


def _unpacked_kernel():
    if not KERNEL.exists():
        draft = KERNEL.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        about = run(["apt-cache", "show", "--no-all-versions", "linux-image-amd64"]).stdout
        run(["apt-get", "download", re.search(r"^Depends: (\S+)", about, re.M)[1]], cwd=draft)
        [package] = draft.glob("*.deb")
        run(["dpkg-deb", "--extract", package, draft])
        package.unlink()
        draft.rename(KERNEL)
    return next(KERNEL.glob("boot/vmlinuz-*"))


def _modules_in_order(names, loaded):
    """Adds each module to `loaded` behind those that it needs. One with no file is built in."""
    for name in names:
        file = next(KERNEL.rglob(re.sub("[-_]", "[-_]", name) + ".ko*"), None)
        if file and name not in loaded:
            code = lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()
            needs = re.search(rb"\0depends=([^\0]*)", code)[1].decode()
            _modules_in_order(filter(None, needs.split(",")), loaded)
            loaded[name] = code
    return loaded


def _build_initramfs(folder, cgroup_version):
    root = folder / "root"
    for name in ("bin", "files"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    modules = _modules_in_order(_MODULES, {})
    for name, code in modules.items():
        (root / f"{name}.ko").write_bytes(code)
    script = _INIT.format(
        modules=" ".join(f"{name}.ko" for name in modules),
        cgroup=_CGROUP_MOUNTS[cgroup_version],
        tests=shlex.quote(str(TESTS)),
        python=shlex.quote(sys.executable),
    )
    (root / "init").write_text(script)
    (root / "init").chmod(0o755)
    listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    archive = folder / "initramfs"
    run(["busybox", "cpio", "-o", "-H", "newc", "-F", archive], input=listing, cwd=root)
    return archive


def _a_node_for_each_core():
    for node in (0, 1):
        yield from ("-object", f"memory-backend-ram,id=memory{node},size={_MEBIBYTES // 2}M")
        yield from ("-numa", f"node,cpus={node},memdev=memory{node}")


@contextmanager
def booted(folder, cgroup_version, *, two_nodes=False):
    """Yields a function that runs a scenario there and returns its success and its output."""
    kernel = _unpacked_kernel()
    disk = folder / "disk"
    with disk.open("wb") as file:
        file.truncate(2 << 30)
    run(["/sbin/mkfs.ext4", "-q", "-b", "4096", disk])
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", str(_MEBIBYTES)),
        *(("-smp", "2,sockets=2", *_a_node_for_each_core()) if two_nodes else ("-smp", "2")),
        *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-kernel", kernel, "-initrd", _build_initramfs(folder, cgroup_version)),
        *("-append", "console=ttyS0 quiet loglevel=1 panic=-1"),
        *("-fsdev", "local,id=root,path=/,readonly=on,security_model=none,multidevs=remap"),
        *("-device", "virtio-9p-pci,fsdev=root,mount_tag=files"),
        *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
    ]
    with started(command, stdin=PIPE, stdout=PIPE, text=True, errors="replace") as qemu:

        def reply():
            output = ""
            for line in qemu.stdout:
                if line.startswith(REPLY):
                    return json.loads(line.removeprefix(REPLY)), output
                output += line
            raise RuntimeError(f"the guest has ended:\n{output}")

        def play(scenario):
            print(scenario, file=qemu.stdin, flush=True)
            return reply()

        reply()
        yield play
        qemu.kill()
