from concurrent.futures import ThreadPoolExecutor

import pytest

from support import MIB, soak
from support.service import TOO_LARGE, serving, wait_until

pytestmark = pytest.mark.large

TEXTS = ["a short one", "and a rather longer sentence to pad it against"]


@pytest.fixture(scope="module")
def expected():
    with serving() as unhooked:
        return unhooked.embed(TEXTS)


def serve_from_every_worker(service, expected):
    def all_have_served():
        with ThreadPoolExecutor(8) as clients:
            assert all(answer == expected for answer in clients.map(service.embed, [TEXTS] * 16))
        held = service.metric("inferpool_runtime_live_bytes", runtime="onnxruntime")
        return sum(held.get(pid, 0) > 30 * MIB for pid in service.workers()) == 4

    wait_until(all_have_served)


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["separate", "preloaded"])
def test_four_workers(expected, preload):
    with serving("--workers=4", *preload, limit="192MiB") as service:
        serve_from_every_worker(service, expected)
        workers = service.workers()
        own_memory = max(worker.memory_full_info().uss for worker in workers.values())
        # The repacked weights alone are 40 MiB of the pool.
        assert own_memory < 35 * MIB if preload else own_memory > 80 * MIB

        status, answer = service.embed(TOO_LARGE)
        assert status == 503
        assert "INFERPOOL_LIMIT is 192.0 MiB" in answer["error"]
        assert service.embed({"not": "a list"})[0] == 400
        wait_until(lambda: sum(service.metric("inferpool_refusals_total").values()) == 1)
        serve_from_every_worker(service, expected)
        assert service.workers().keys() == workers.keys()


def test_a_short_soak():
    soak.main(600)
