from support import run_python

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
    ("inferpool_runtime_live_bytes", "other"): 0,
    ("inferpool_runtime_live_bytes", "tensor"): 2**20,
    ("inferpool_runtime_live_bytes", 'odd "name"\\n'): 0,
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
