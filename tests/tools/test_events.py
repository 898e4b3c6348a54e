import pytest
from hypothesis import given
from hypothesis import strategies as st

from twogate.tools.upstream.events import EventReader
from twogate.tools.upstream.stdio import UpstreamLost

STREAM = b"\xef\xbb\xbfdata: a\n\n: note\n\nid: 7\nretry: 200\ndata:\n\n"
STREAM += b"data:b\ndata: c\n\nid: 8\ndata: cut"


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 20))
def test_events_do_not_depend_on_chunks_or_line_ends(end, size):
    stream, reader = STREAM.replace(b"\n", end), EventReader(100)
    chunks = (stream[at : at + size] for at in range(0, len(stream), size))
    assert [data for chunk in chunks for data in reader.feed(chunk)] == [b"a\n", b"b\nc\n"]
    assert (reader.last_id, reader.pause) == ("7", 0.2)


def test_many_short_lines_count_as_one_event():
    with pytest.raises(UpstreamLost, match="100 bytes"):
        list(EventReader(100).feed(b"data: 123456789\n" * 20))
