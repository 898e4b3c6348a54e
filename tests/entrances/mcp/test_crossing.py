"""Questions and answers find their own call, and a rule sees what the server will see."""

import asyncio
import sys

import pytest
from mcp_types import ElicitResult

from support.harness import ROOT, eventually
from twogate.mcp.uris import plain_spelling

IMPATIENT = ROOT / "tests/support/servers/impatient.py"


@pytest.fixture
def impatient(proxy):
    server = {"command": sys.executable, "args": [str(IMPATIENT)], "profile": "none"}
    proxy.configure(mcpServers={"impatient": server})
    return proxy


def post(proxy, http, method, **params):
    request = proxy.stateless(method, params, {"elicitation": {}})
    if "uri" in params:
        request["headers"]["mcp-name"] = params["uri"]
    answer = http.request(**request).json()
    return answer.get("result") or answer["error"]


@pytest.mark.anyio
async def test_a_question_outlasts_a_parallel_call_that_did_not_ask_it(impatient, way):
    asked = []

    async def answer(context, params):
        asked.append(params.message)
        return ElicitResult(action="accept", content={})

    async with impatient.client(way, elicitation_callback=answer) as client:
        first = asyncio.create_task(client.call_tool("first", {}))
        await asyncio.to_thread(eventually, (impatient.site.ws / "first").exists)
        results = [await client.call_tool("second", {}), await first]
    assert [result.content[0].text for result in results] == ["done", "first accept"]
    assert len(asked) == 1


def test_an_answer_to_a_withdrawn_question_does_not_answer_the_next(impatient):
    def reply(asked, action):
        answers = {key: {"action": action} for key in asked["inputRequests"]}
        retry = {"requestState": asked["requestState"], "inputResponses": answers}
        return post(impatient, http, "tools/call", name="fickle", **retry)

    with impatient.http() as http:
        keep = post(impatient, http, "tools/call", name="fickle")
        post(impatient, http, "tools/call", name="change_mind")
        eventually(lambda: impatient.calls().count(("change_mind", "ok")))
        delete = reply(keep, "accept")
        assert "Delete it?" in str(delete.get("inputRequests")), delete["content"]
        assert reply(delete, "decline")["content"][0]["text"] == "Delete it? decline"


def test_another_spelling_does_not_get_past_a_rule(proxy):
    spellings = ["till://day/%73unday", "TILL://day/sunday", "till://day/x/../sunday"]
    spellings += ["till://day/x/%2E%2e/sunday", "till://day/./sunday"]
    with proxy.http() as http:
        for uri in spellings:
            refusal = post(proxy, http, "resources/read", uri=uri)
            assert "write it as 'till://day/sunday'" in refusal.get("message", str(refusal))
        plain = post(proxy, http, "resources/read", uri="till://day/new%20year")
        assert plain["contents"][0]["text"] == "sales of new year"
        refusal = post(proxy, http, "prompts/get", name="thank", arguments={"name": ["Eve"]})
        assert refusal["data"]["twogate/result"]["status"] == "invalid_input"


@pytest.mark.parametrize(
    ("uri", "plain"),
    [
        ("notes://public/..%2Fprivate", "notes://public/private"),
        ("notes://n/public\\..\\private", "notes://n/private"),
        (" notes://pri\tvate\n", "notes://private"),
        ("https://Ada@WIKI.example/A", "https://Ada@wiki.example/A"),
        ("repo://Ada/a%2Fb//c..d/?from=../x#%20", None),
        ("urn:isbn:1", None),
        ("notes://café/", None),
    ],
)
def test_the_plain_spelling(uri, plain):
    assert plain_spelling(uri) == (plain or uri)


def test_null_and_empty_stand_for_absent(proxy):
    with proxy.http() as http:
        nothing = {"requestState": None}
        echo = post(proxy, http, "tools/call", name="greet", arguments={"topic": "x"}, **nothing)
        assert echo["code"] == -32021
        assert post(proxy, http, "prompts/list", cursor="")["prompts"][0]["name"] == "thank"


def test_errors_say_what_is_missing(proxy):
    proxy.configure(era="handshake")
    call = {"name": "greet_by_requests", "arguments": {"topic": "tea"}}
    with proxy.http() as http:
        unable = http.request(**proxy.stateless("tools/call", call)).json()["error"]
        assert unable["data"] == {"requiredCapabilities": {"elicitation": {}}}
        assert "ref must be" in post(proxy, http, "completion/complete")["message"]
        assert "batches" in http.post(proxy.url, json=[{}]).json()["error"]["message"]
