import pytest

from support.tensorflow_forks import Forks


@pytest.fixture(scope="session")
def servers():
    """TensorFlow reads the variable as it loads, so each value has a server, started on demand."""
    started = {}

    def server(onednn):
        if onednn not in started:
            started[onednn] = Forks(TF_ENABLE_ONEDNN_OPTS=onednn)
        return started[onednn]

    yield server
    for forks in started.values():
        forks.close()


@pytest.fixture(params=["0", "1"], ids=["eigen", "onednn"])
def forks(request, servers):
    return servers(request.param)
