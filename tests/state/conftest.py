from contextlib import closing

import pytest

from twogate.state import State
from twogate_audit.verify import verify


@pytest.fixture
def state(private_state):
    with closing(State.open(private_state)) as opened:
        yield opened
    verified = verify(private_state)
    assert verified.signed == verified.size
