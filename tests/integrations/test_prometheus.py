import socket
import sys
from pathlib import Path

import psutil
import pytest

from support import MIB, run_python
from support.children import started
from support.service import Service
from support.waiting import wait_until

PRELUDE = """
import os, signal, time, inferpool, psutil, pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from inferpool.integrations.prometheus import Collector

registry = CollectorRegistry()
registry.register(Collector())
pool = inferpool.default_pool()

def eventually(name, labels, expected):
    deadline = time.monotonic() + 20
    while (value := registry.get_sample_value(name, labels)) != expected:
        assert time.monotonic() < deadline, (name, value)
        time.sleep(0.02)
"""


def test_one_process():
    run_python(
        PRELUDE
        + """
from inferpool._native import tag_named
tag_named('odd "name"\\n')
assert registry.get_sample_value("inferpool_limit_bytes") is None
inferpool.configure(limit="8MiB")
kept = pool.empty(2**20, "uint8")
with pytest.raises(MemoryError):
    pool.empty(2**24, "uint8")
families = list(text_string_to_metric_families(generate_latest(registry).decode()))
samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
assert samples == {
    ("inferpool_live_bytes",): 2**20,
    ("inferpool_capacity_bytes",): 2**20,
    ("inferpool_resident_bytes",): 2**20,
    ("inferpool_overdrawn_bytes",): 0,
    ("inferpool_spilled_bytes",): 0,
    ("inferpool_cached_bytes",): 0,
    ("inferpool_peak_live_bytes",): 2**20,
    ("inferpool_peak_resident_bytes",): 2**21,
    ("inferpool_limit_bytes",): 2**23,
    ("inferpool_allocations_total",): 1,
    ("inferpool_frees_total",): 0,
    ("inferpool_moved_bytes_total",): 0,
    ("inferpool_released_bytes_total",): 2**20,
    ("inferpool_refusals_total",): 1,
    ("inferpool_requests_running",): 0,
    ("inferpool_requests_waiting",): 0,
    ("inferpool_waited_seconds_total",): 0,
    ("inferpool_reruns_total",): 0,
    ("inferpool_busy_refusals_total",): 0,
    ("inferpool_too_large_refusals_total",): 0,
    ("inferpool_splits_total",): 0,
    ("inferpool_runtime_live_bytes", "other"): 0,
    ("inferpool_runtime_live_bytes", "tensor"): 2**20,
    ("inferpool_runtime_live_bytes", 'odd "name"\\n'): 0,
    ("inferpool_runtime_hooked", "numpy"): 0,
    ("inferpool_runtime_hooked", "onnxruntime"): 0,
    ("inferpool_runtime_hooked", "tensorflow"): 0,
    ("inferpool_runtime_hooked", "torch"): 0,
}, samples
assert not psutil.Process().net_connections("inet")
"""
    )


def test_a_forked_worker_is_followed_while_idle_and_forgotten_when_dead(tmp_path):
    (tmp_path / "inferpool_junk.stats").write_text("not ours")
    run_python(
        PRELUDE
        + """
worker = os.fork()
if not worker:
    signal.alarm(60)
    kept = pool.empty(2**22, "uint8")
    pool.empty(2**25, "uint8")
    signal.pause()
labels = {"pid": str(worker)}
eventually("inferpool_runtime_live_bytes", labels | {"runtime": "tensor"}, 2**22)
eventually("inferpool_released_bytes_total", labels, 2**25)
eventually("inferpool_live_bytes", {"pid": str(os.getpid())}, 0)
os.kill(worker, signal.SIGKILL)
eventually("inferpool_live_bytes", labels, None)
""",
        env={"PROMETHEUS_MULTIPROC_DIR": str(tmp_path), "INFERPOOL_RELEASE_AFTER": "300ms"},
    )


def test_the_pools_thread_ends_though_releasing_and_publishing_are_out_of_step(tmp_path):
    run_python(
        "import inferpool, time; inferpool.default_pool().empty(2**25, 'uint8'); time.sleep(0.1)"
        + PRELUDE
        + """
from support.soak import is_releasing
eventually("inferpool_released_bytes_total", {"pid": str(os.getpid())}, 2**25)
deadline = time.monotonic() + 20
while is_releasing(os.getpid()):
    assert time.monotonic() < deadline
    time.sleep(0.02)
""",
        # With this window both happen every 250 ms.
        env={"PROMETHEUS_MULTIPROC_DIR": str(tmp_path), "INFERPOOL_RELEASE_AFTER": "2s"},
    )


def test_a_missing_folder_is_named(tmp_path):
    done = run_python(PRELUDE, env={"PROMETHEUS_MULTIPROC_DIR": f"{tmp_path}/no"}, check=False)
    assert f"ConfigError: inferpool: cannot write statistics to '{tmp_path}/no'" in done.stderr


def test_hooks_are_reported_as_they_come_and_go_in_an_idle_sibling(tmp_path):
    run_python(
        PRELUDE
        + """
from support.workers import Worker
import numpy
worker = Worker()
labels = {"pid": str(worker("__import__('os').getpid()")), "runtime": "numpy"}
for call, expected in (("install('numpy')", 1), ("uninstall()", 0)):
    worker(f"__import__('inferpool').{call}")
    assert registry.get_sample_value("inferpool_runtime_hooked", labels) == expected
eventually("inferpool_runtime_hooked", labels | {"pid": str(os.getpid())}, 0)
worker.kill()
""",
        env={"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)},
    )


@pytest.mark.parametrize("variable", ["PROMETHEUS_MULTIPROC_DIR", "prometheus_multiproc_dir"])
def test_each_multiprocess_registry_reports_the_pool_once(tmp_path, variable):
    run_python(
        """
        from prometheus_client import REGISTRY, CollectorRegistry, Counter, generate_latest
        from prometheus_client.multiprocess import MultiProcessCollector
        from inferpool.integrations.prometheus import Collector

        def standard():
            registry = CollectorRegistry()
            MultiProcessCollector(registry)
            return registry

        Counter("hits", "The program's own.").inc()
        older = standard()
        assert b"inferpool" not in generate_latest(older)
        REGISTRY.register(Collector())
        own_last, own_first = standard(), CollectorRegistry()
        own_last.register(Collector())
        own_first.register(Collector())
        MultiProcessCollector(own_first)
        for registry in (standard(), older, own_last, own_first, REGISTRY):
            names = ["inferpool_live_bytes", "inferpool_refusals_total"]
            filtered = registry.restricted_registry(names).collect()
            assert sorted(each.name for metric in filtered for each in metric.samples) == names
            text = generate_latest(registry).decode()
            assert text.count('\\ninferpool_live_bytes{pid="') == 1, text
            assert "\\nhits_total 1.0" in text
        assert generate_latest(CollectorRegistry()) == b""
        """,
        env={variable: str(tmp_path)},
    )


APP = """
import numpy
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest, multiprocess
from inferpool.integrations.prometheus import Collector

REGISTRY.register(Collector())
weights = numpy.ones(1 << 20)

def app(environ, start_response):
    (weights * 2).sum()
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    start_response("200 OK", [])
    return [generate_latest(registry)]
"""
SERVERS = {
    "gunicorn": "gunicorn --bind=fd://{} --no-control-socket --timeout=120",
    "gunicorn-preload": "gunicorn --bind=fd://{} --no-control-socket --timeout=120 --preload",
    # If a worker is killed during a health check, its replacement waits out that timeout.
    "uvicorn": "uvicorn --fd={} --interface=wsgi --timeout-worker-healthcheck=30",
}


@pytest.mark.large
@pytest.mark.parametrize("server", SERVERS)
def test_a_real_server_reports_its_workers_and_forgets_a_killed_one(tmp_path, server):
    Path(tmp_path, "app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = SERVERS[server].format(listener.fileno()).split()
        with started(
            [sys.executable, "-m", *options, "--workers=2", "app:app"],
            cwd=tmp_path,
            env={"INFERPOOL_ENABLE": "numpy", "PROMETHEUS_MULTIPROC_DIR": str(tmp_path)},
            pass_fds=[listener.fileno()],
        ) as master:
            service = Service(listener.getsockname()[1])

            def loaded_workers():
                live = service.metric("inferpool_runtime_live_bytes", runtime="numpy")
                return {pid for pid in live if live[pid] // MIB == 8} - {master.pid}

            try:
                wait_until(lambda: len(loaded_workers()) == 2)
                hooked = service.metric("inferpool_runtime_hooked", runtime="numpy")
                assert len(hooked) >= 2
                assert set(hooked.values()) == {1}
                victim = psutil.Process(min(hooked.keys() - {master.pid}))
                victim.kill()
                wait_until(lambda: not victim.is_running())
                assert victim.pid not in service.metric("inferpool_live_bytes")
                wait_until(lambda: len(loaded_workers()) == 2)
            finally:
                master.terminate()
