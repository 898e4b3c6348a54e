"""A model that makes a fixed list of tool calls, in the wire format of each agent's vendor.

`python scripted_model.py JOB.json` serves it, and runs the agent against it. It is a program so
that both can be put in a network namespace that holds only loopback.
"""

import http.server
import json
import subprocess
import sys
import threading
from pathlib import Path

PORT = 18080
URL = f"http://127.0.0.1:{PORT}"


def plain(value):
    """The words in a tool's result, whichever way they are nested."""
    if isinstance(value, dict):
        return plain([part for key, part in value.items() if key != "type"])
    return "\n".join(map(plain, value)) if isinstance(value, list) else str(value)


class Anthropic:
    path = "/v1/messages"

    @staticmethod
    def tools(request):
        for tool in request.get("tools", ()):
            yield tool["name"], tool.get("input_schema", {})

    @staticmethod
    def results(request):
        for message in request["messages"]:
            for block in message["content"]:
                if isinstance(block, dict) and block["type"] == "tool_result":
                    yield block["tool_use_id"], block["content"]

    @staticmethod
    def events(step):
        if step:
            opening = {"type": "tool_use", "id": step["id"], "name": step["tool"], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
        else:
            opening, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        usage = {"input_tokens": 1, "output_tokens": 1}
        name = f"msg_{step['id'] if step else 'end'}"
        head = {"id": name, "type": "message", "role": "assistant", "model": "scripted"}
        yield {"type": "message_start", "message": head | {"content": [], "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": opening}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        stop = {"stop_reason": "tool_use" if step else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": usage}
        yield {"type": "message_stop"}


class OpenAI:
    path = "/v1/responses"

    @staticmethod
    def tools(request):
        """Named as in a hook's payload, where a namespace runs into the tool's own name."""
        for holder in (request, *request["input"]):
            for entry in holder.get("tools", ()):
                prefix = entry["name"].removeprefix("functions") if "tools" in entry else ""
                for tool in entry.get("tools", [entry]):
                    yield prefix + tool.get("name", tool["type"]), tool.get("parameters", {})

    @staticmethod
    def results(request):
        return ((item["call_id"], item["output"]) for item in request["input"] if "output" in item)

    @staticmethod
    def events(step):
        if step is None:
            words = [{"type": "output_text", "text": "Done."}]
            item = {"type": "message", "role": "assistant", "content": words}
        else:
            item = {"call_id": step["id"], "name": step["tool"]}
            if isinstance(step["input"], str):
                item |= {"type": "custom_tool_call", "input": step["input"]}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(step["input"])}
            if "namespace" in step:
                item["namespace"] = step["namespace"]
        yield {"type": "response.created", "response": {"id": "resp"}}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": {"id": "resp"}}


class ChatCompletions:
    path = "/chat/completions"

    @staticmethod
    def tools(request):
        for tool in request.get("tools", ()):
            yield tool["function"]["name"], tool["function"].get("parameters", {})

    @staticmethod
    def results(request):
        answers = (message for message in request["messages"] if message["role"] == "tool")
        return ((answer["tool_call_id"], answer["content"]) for answer in answers)

    @staticmethod
    def events(step):
        delta = {"content": "Done."}
        if step:
            function = {"name": step["tool"], "arguments": json.dumps(step["input"])}
            call = {"index": 0, "id": step["id"], "type": "function", "function": function}
            delta = {"tool_calls": [call]}
        ending = "tool_calls" if step else "stop"
        yield {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}


class Google:
    path = ":streamGenerateContent"

    @staticmethod
    def tools(request):
        for group in request.get("tools", ()):
            for tool in group.get("functionDeclarations", ()):
                yield tool["name"], tool.get("parametersJsonSchema", {})

    @staticmethod
    def results(request):
        for turn in request["contents"]:
            for part in turn["parts"]:
                if answer := part.get("functionResponse"):
                    yield answer["id"], answer["response"]

    @staticmethod
    def events(step):
        part = {"text": "Done."}
        if step:
            part = {"functionCall": {"id": step["id"], "name": step["tool"], "args": step["input"]}}
        turn = {"role": "model", "parts": [part]}
        yield {"candidates": [{"content": turn, "finishReason": "STOP"}]}


class Model(http.server.HTTPServer):
    """A step is a call, a script for the user to run between two calls, or None to end a turn."""

    def __init__(self, steps, env):
        super().__init__(("127.0.0.1", PORT), _Turn)
        self.steps, self.env, self.told = iter(steps), env, {}
        self.offered, self.last_request = {}, None

    def next_call(self):
        for step in self.steps:
            if step is None or "tool" in step:
                return step
            done = subprocess.run(
                ["bash", "-ec", step["script"]], env=self.env, capture_output=True, text=True
            )
            self.told[step["id"]] = done.stdout + done.stderr
        return None


class _Turn(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        if path.endswith(":generateContent"):
            self._rate_the_task()
            return
        vendors = (Anthropic, OpenAI, ChatCompletions, Google)
        vendor = next((each for each in vendors if path.endswith(each.path)), None)
        if vendor is None:
            self.send_error(404)
            return
        for name, result in vendor.results(request):
            self.server.told.setdefault(name, plain(result))
        # A request for a title or a summary offers no tools, and is no turn of the script.
        step = None
        if tools := dict(vendor.tools(request)):
            self.server.offered |= tools
            self.server.last_request, step = request, self.server.next_call()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in vendor.events(step):
            label = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{label}data: {json.dumps(event)}\n\n".encode())
        if vendor is ChatCompletions:
            self.wfile.write(b"data: [DONE]\n\n")

    def _rate_the_task(self):
        """Gemini CLI chooses its model by asking another how hard the task is."""
        rating = json.dumps({"complexity_reasoning": "Scripted.", "complexity_score": 90})
        turn = {"role": "model", "parts": [{"text": rating}]}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"candidates": [{"content": turn}]}).encode())

    def log_message(self, *args):
        pass


def main(job_file):
    job = json.loads(job_file.read_text())
    model = Model(job["steps"], job["user_env"])
    threading.Thread(target=model.serve_forever, daemon=True).start()
    subprocess.run(["bash", "-ec", job["before"]], env=job["user_env"], check=True)
    agent = subprocess.run(job["argv"], env=job["agent_env"], stdin=subprocess.DEVNULL)
    seen = [model.told, model.offered, model.last_request]
    job_file.with_name("seen.json").write_text(json.dumps(seen))
    return agent.returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
