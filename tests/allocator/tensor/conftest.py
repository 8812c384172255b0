import pytest

import inferpool


@pytest.fixture
def pool():
    pool = inferpool.Pool()
    yield pool
    pool.check()
