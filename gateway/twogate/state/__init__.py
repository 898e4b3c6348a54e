"""What Twogate keeps between calls and processes: the log, and the approvals and tokens in it."""

from twogate.state.state import State

__all__ = ["State"]
