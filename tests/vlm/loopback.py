"""A loopback server that speaks Gemini's Interactions and OpenAI's chat completions, and answers from a script."""

import base64
import io
import json
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

TOKENS_IN, TOKENS_OUT, TOKENS_THOUGHT = 1000, 150, 50
CALL_COST = (TOKENS_IN * 1.5 + (TOKENS_OUT + TOKENS_THOUGHT) * 7.5) / 1e6

_AGENTS = {
    "objects": "worker",
    "issues": "critique",
    "boxes": "locate",
    "insights": "analyst",
    "caption": "caption",
    "rules": "rules",
}
_NOTHING = {
    "worker": {"objects": [], "left_out": []},
    "critique": {"issues": []},
    "locate": {"boxes": []},
    "analyst": {"insights": []},
    "caption": {"caption": "Shapes."},
}


@dataclass
class Http:
    """A response as it is, with no envelope. A status of None closes the connection instead."""

    status: int | None
    body: object = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Ending:
    """A reply that the model did not finish: `how` is "refused" or "truncated"."""

    how: str
    text: str = ""


class Call:
    """One request as it arrived, read the same way for both protocols."""

    def __init__(self, path, headers, body):
        self.path, self.headers, self.body = path, headers, body
        self.gemini = path.endswith("/interactions")
        if self.gemini:
            self.system, self.schema = body["system_instruction"], body["response_format"]["schema"]
            self.parts = body["input"][0]["content"]
        else:
            self.system, self.schema = body["messages"][0]["content"], body["response_format"]["json_schema"]["schema"]
            self.parts = body["messages"][1]["content"]
        self.agent = _AGENTS[next(iter(self.schema["properties"]))]
        self.texts = [part["text"] for part in self.parts if part["type"] == "text"]
        self.blocks = [json.loads(text.removeprefix("DATA:\n")) for text in self.texts]
        self.data = {key: value for block in self.blocks for key, value in block.items()}
        pictures = [part for part in self.parts if part["type"] != "text"]
        encoded = [p["data"] if self.gemini else p["image_url"]["url"].partition("base64,")[2] for p in pictures]
        self.images = [Image.open(io.BytesIO(base64.b64decode(data, validate=True))) for data in encoded]
        self.details = [p["resolution"] if self.gemini else p["image_url"]["detail"] for p in pictures]
        self.box_key = "box_2d" if self.gemini else "bbox_2d"

    def box(self, xyxy):
        """Pixels of the last image as Gemini, or on the other protocol Qwen3-VL, would write them."""
        width, height = self.images[-1].size
        x0, y0, x1, y1 = (round(1000 * value / side) for value, side in zip(xyxy, (width, height) * 2, strict=True))
        return [y0, x0, y1, x1] if self.gemini else [x0, y0, x1, y1]

    def written(self, value):
        """A scripted reply on the wire: tuples are boxes in pixels, and `box` takes the family's name."""
        if isinstance(value, dict):
            return {self.box_key if key == "box" else key: self.written(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.written(item) for item in value]
        return self.box(value) if isinstance(value, tuple) else value

    def envelope(self, text, how):
        if self.gemini:
            return {
                "id": "i",
                "model": "served-model",
                "status": {"done": "completed", "truncated": "incomplete", "refused": "failed"}[how],
                "steps": [{"type": "model_output", "content": [{"type": "text", "text": text}]}],
                "errors": [{"code": "safety", "message": "Not this image."}] if how == "refused" else [],
                "usage": {
                    "total_input_tokens": TOKENS_IN,
                    "total_output_tokens": TOKENS_OUT,
                    "total_thought_tokens": TOKENS_THOUGHT,
                },
            }
        message = {"role": "assistant", "content": text, "refusal": "Not this image." if how == "refused" else None}
        return {
            "model": "served-model",
            "choices": [{"index": 0, "message": message, "finish_reason": "length" if how == "truncated" else "stop"}],
            "usage": {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT + TOKENS_THOUGHT},
        }


class Loopback:
    def __init__(self):
        self.calls = []
        self.closing = threading.Event()
        self._script = defaultdict(list)
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.loopback = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, agent, *replies):
        """Answer in turn with these, and from then on with the last: a dict, a text, an `Http`, an `Ending`, or a
        function from the `Call` to one of them."""
        self._script[agent] = list(replies)

    def of(self, agent):
        return [call for call in self.calls if call.agent == agent]

    @property
    def agents(self):
        return [call.agent for call in self.calls]

    def answer(self, call):
        with self._lock:
            self.calls.append(call)
            replies = self._script[call.agent] or [_NOTHING[call.agent]]
            reply = replies.pop(0) if len(replies) > 1 else replies[0]
        reply = reply(call) if callable(reply) else reply
        if isinstance(reply, Http):
            return reply
        if isinstance(reply, Ending):
            return Http(200, call.envelope(reply.text, reply.how))
        return Http(200, call.envelope(reply if isinstance(reply, str) else json.dumps(call.written(reply)), "done"))

    def hang(self, call):
        """A reply that never comes."""
        self.closing.wait()
        return Http(None)

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.loopback.answer(Call(self.path, self.headers, body))
        if response.status is None:
            return
        is_text = isinstance(response.body, str)
        data = (response.body if is_text else json.dumps(response.body)).encode()
        self.send_response(response.status)
        kind = "text/html" if is_text else "application/json"
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
