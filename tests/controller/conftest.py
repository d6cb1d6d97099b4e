import pytest
from support.bench import Bench


@pytest.fixture
def bench(caplog):
    bench = Bench()
    yield bench
    bench.close()
    # The controller survives its own bugs by logging them, which must not pass for success.
    lines = [it for it in caplog.get_records("call") if it.exc_info]
    assert not [it for it in lines if "unexpectedly" in it.msg or "Can't finish" in it.getMessage()]
