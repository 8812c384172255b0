import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import MIB, soak
from support.service import TOO_LARGE, preloading_gunicorn, serving
from support.waiting import wait_until

pytestmark = pytest.mark.large

TEXTS = ["a short one", "and a rather longer sentence to pad it against"]
# Beside two workers' weights, the limit has room for one of these and not for two.
LONG_TEXTS = ["word " * 500] * 2
TIGHT = {"workers": 2, "shared_limit": "176MiB"}


@pytest.fixture(scope="module")
def unhooked():
    with serving() as service:
        yield service


def all_at_once(send, bodies):
    with ThreadPoolExecutor(len(bodies)) as clients:
        return list(clients.map(send, bodies))


def test_a_crowd_waits_and_only_the_oversized_request_is_refused(unhooked):
    expected = unhooked.embed(LONG_TEXTS)
    with serving(**TIGHT, split="off") as service:
        workers = service.workers()
        answers = all_at_once(service.embed, [LONG_TEXTS] * 4 + [TOO_LARGE] + [LONG_TEXTS] * 4)
        assert answers.pop(4) == (413, {"detail": "too large: send a smaller request"})
        assert answers == [expected] * 8
        wait_until(lambda: service.total("inferpool_too_large_refusals_total") == 1)
        assert service.total("inferpool_waited_seconds_total") > 0
        assert service.workers().keys() == workers.keys()


def test_a_request_that_waits_too_long_is_told_to_retry(unhooked):
    with serving(**TIGHT, wait="10ms") as service:
        bodies = [json.dumps(LONG_TEXTS)] * 8
        answers = all_at_once(lambda body: service.request("/embed", body)[0], bodies)
        outcomes = [(answer.status, answer.getheader("Retry-After")) for answer in answers]
        assert set(outcomes) == {(200, None), (503, "1")}
        busy = outcomes.count((503, "1"))
        wait_until(lambda: service.total("inferpool_busy_refusals_total") == busy)
        assert service.embed(LONG_TEXTS) == unhooked.embed(LONG_TEXTS)


def test_forked_workers_share_their_weights_and_split_a_large_batch(unhooked):
    expected = unhooked.embed(TEXTS)
    with serving(preloading_gunicorn, workers=4, limit="192MiB") as service:

        def all_have_served():
            assert all_at_once(service.embed, [TEXTS] * 8) == [expected] * 8
            return len(service.workers()) == 4

        wait_until(all_have_served)
        workers = service.workers()
        # The repacked weights alone are 40 MiB of the pool.
        held = service.metric("inferpool_runtime_live_bytes", runtime="onnxruntime")
        assert all(held[pid] > 30 * MIB for pid in workers)
        assert all(worker.memory_full_info().uss < 40 * MIB for worker in workers.values())

        status, vectors = service.embed(TOO_LARGE)
        assert (status, len(vectors)) == (200, len(TOO_LARGE))
        assert vectors[-1] == pytest.approx(unhooked.embed(TOO_LARGE[:1])[1][0], abs=1e-6)
        assert all_have_served()
        assert service.workers().keys() == workers.keys()


@pytest.mark.parametrize(
    "body",
    [b"", b"[", b"[]", b"[1]", b'{"a": "b"}', b'["\xff"]', rb'["\ud800"]', b"[" * 100_000],
    ids=lambda body: repr(body[:12]),
)
def test_bad_input_is_explained(unhooked, body):
    response, answer = unhooked.request("/embed", body)
    assert response.status == 400
    assert "send a JSON list of 1 to 128 strings: " in answer


def test_what_lies_outside_the_pool_is_bounded(unhooked):
    assert unhooked.embed([""] * 128)[0] == 200
    assert unhooked.embed([""] * 129)[0] == 400
    assert unhooked.embed(["a" * (256 << 10)]) == (413, {"detail": "send at most 262144 bytes"})


def test_the_name_of_a_special_token_is_only_text(unhooked):
    assert unhooked.embed(["one [SEP] two"]) == unhooked.embed(["one [ sep ] two"])


def test_a_short_soak():
    soak.main(600)
