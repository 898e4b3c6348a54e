from contextlib import closing

import pytest

from twogate.state import State
from twogate_audit.verify import verify


@pytest.fixture
def state(place):
    with closing(State.open(place)) as opened:
        yield opened
    verified = verify(place)
    assert verified.signed == verified.size
