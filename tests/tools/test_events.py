import asyncio

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twogate.tools.upstream.http import EventReader
from twogate.tools.upstream.link import UpstreamLost

STREAM = b"\xef\xbb\xbfdata: a\n\n: note\n\nid: 7\nretry: 200\ndata:\n\n"
STREAM += b"data:b\ndata: c\n\nid: 8\ndata: cut"


def events_of(reader, chunks):
    async def body():
        for chunk in chunks:
            yield chunk

    async def read():
        headers = {"content-type": "text/event-stream; charset=latin1"}
        request = httpx2.Request("GET", "http://127.0.0.1/")
        response = httpx2.Response(200, headers=headers, content=body(), request=request)
        return [data async for data in reader.read(response)]

    return asyncio.run(read())


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 20))
def test_events_do_not_depend_on_chunks_or_line_ends(end, size):
    stream, reader = STREAM.replace(b"\n", end), EventReader(100)
    chunks = (stream[at : at + size] for at in range(0, len(stream), size))
    assert events_of(reader, chunks) == [b"a", b"b\nc"]
    assert (reader.last_id, reader.pause) == ("7", 0.2)


def test_many_short_lines_count_as_one_event():
    with pytest.raises(UpstreamLost, match="100 bytes"):
        events_of(EventReader(100), [b"data: 123456789\n" * 20])
