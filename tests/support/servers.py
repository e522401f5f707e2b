"""Loopback stand-ins for model APIs and file hosts, which the real client libraries talk to."""

import hashlib
import json
import os
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from support import api_bodies, batch_api
from support.api_bodies import Failure, Reply
from support.rows import row_of


class Loopback(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler, is_up=True):
        """Until it is up, it holds its port and refuses connections."""
        super().__init__(("127.0.0.1", 0), handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.closing = threading.Event()
        if is_up:
            self.come_up()

    def come_up(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


class Handler(BaseHTTPRequestHandler):
    def send(self, status, body, headers=None, length=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        defaults = {"content-type": "application/json", "content-length": length or len(content)}
        for name, value in (defaults | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *args):
        pass


@dataclass
class Raw:
    """A whole response. A list is sent as a stream of events."""

    body: object
    status: int = 200
    headers: dict | None = None


def stream_of(*choices):
    """A chat completion in chunks."""
    chunk = {"id": "x", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    opening = {"delta": {"role": "assistant"}}
    return Raw([chunk | {"choices": [{"index": 0} | choice]} for choice in (opening, *choices)])


HANG, DROP, HALF_SENT, TRICKLE = "hang", "drop", "half sent", "trickle"
EVENT_STREAM = {"content-type": "text/event-stream"}
BAD_LUCK = Failure(400, "Bad luck")  # an error that is not retried, and that says nothing of the other rows
TOO_LONG = Failure(400, "prompt is too long")  # an overflow that every API can give in one form
BEDROCK_KEYS = {"region_name": "us-east-1", "aws_access_key_id": "test", "aws_secret_access_key": "test"}


class Request:
    def __init__(self, body):
        self.body = body
        turns = (
            body.get("messages")
            or body.get("input")
            or body.get("inputs")  # Mistral's
            or [{"role": turn["role"], "content": turn["parts"]} for turn in body["contents"]]
        )  # Google's
        self.messages = [
            {
                **m,
                "content": m["content"]
                if isinstance(m["content"], str)
                else "".join(p["text"] for p in m["content"] or []),
            }
            for m in turns
        ]
        self.question = self.messages[-1]["content"]
        self.size = sum(len(message["content"]) for message in self.messages)

    @property
    def prefix(self):
        return self.question.split()[1]

    def needle(self, shift=0):
        """The needle asked for, or a later one, found without the package's own code."""
        place, key = re.search(r"the (\d+)\w\w \(1 indexed\) (.+)\. Do not", self.question).groups()
        pairs = zip(self.messages, self.messages[1:], strict=False)
        needles = [reply["content"] for ask, reply in pairs if ask["content"].split("\n")[-1] == f"write a {key}"]
        return needles[(int(place) - 1 + shift) % len(needles)]

    @property
    def answer(self):
        return self.prefix + self.needle()


class ModelServer(Loopback, batch_api.BatchApi):
    """Speaks the APIs of OpenAI, Anthropic, Gemini and Bedrock, and batches. `script` decides each response."""

    def __init__(self, is_up=True):
        super().__init__(_ModelHandler, is_up)
        batch_api.BatchApi.__init__(self)
        self.script = lambda request: request.answer
        self.key_is_bad = False
        self.pages = {}
        """What it says of itself, by path. A function is given the request's body."""
        self.pages_asked = []

    def model(self, client="compatible", name="m", **model_args):
        """Arguments for `eval`."""
        model, path, args = {
            "compatible": (f"openai-api/local/{name}", "/v1", {}),
            "openai": ("openai/gpt-4.1", "/v1", {"responses_api": False}),
            "openrouter": (f"openrouter/lab/{name}", "/v1", {}),
            "google": ("google/gemini-2.5-pro", "", {}),
            "ollama": (f"ollama/{name}", "/v1", {}),
            "vllm": (f"vllm/{name}", "/v1", {}),
            "sglang": (f"sglang/{name}", "/v1", {}),
            "gpt-5.6": ("openai/gpt-5.6", "/v1", {"explicit_prompt_cache": True}),
            "gpt-5.4": ("openai/gpt-5.4", "/v1", {}),
            "anthropic": ("anthropic/claude-sonnet-4-5", "", {}),
            "together": (f"together/lab/{name}", "/v1", {}),
            "cloudflare": (f"cloudflare/lab/{name}", "/v1", {}),
            "fireworks": (f"fireworks/{name}", "/v1", {}),
            "mistral": ("mistral/mistral-large-latest", "", {}),
            "groq": (f"groq/{name}", "", {}),
            "azureai": (f"azureai/{name}", "", {}),
            "litellm": (f"litellm-proxy/{name}", "/v1", {"require_model_info": False}),
            "bedrock": ("bedrock/qwen.qwen3-32b-v1:0", "", BEDROCK_KEYS),
        }[client]
        return {"model": model, "model_base_url": self.url + path, "model_args": args | model_args}

    def standing_in_for(self, model):
        # OpenAI's client takes over a second to prepare a chat for its Responses API.
        args = {"responses_api": False} if model.startswith("openai/") else {}
        address = self.url + ("/v1" if model.startswith("open") else "")
        return {"model": model, "model_base_url": address, "model_args": args}

    def fail_rows(self, *rows):
        """From now on these rows fail and the others are answered. Earlier requests are forgotten."""
        self.requests = []
        self.script = lambda request: BAD_LUCK if rows and row_of(request) in rows else request.answer

    @property
    def rows_sent(self):
        return sorted(map(row_of, self.requests))

    def flags(self, *names):
        models = ",".join(f"openai-api/local/{name}" for name in names or ["m"])
        return ["--model", models, "--model-base-url", f"{self.url}/v1"]

    def size_of(self, body):
        return Request(body).size

    def respond(self, body, headers=None, is_batched=False):
        request = Request(body)
        request.headers, request.is_batched = headers, is_batched
        self.requests.append(request)
        result = self.script(request)
        if isinstance(result, str) and result not in (HANG, DROP, HALF_SENT, batch_api.EXPIRED):
            result = Reply(result)
        if isinstance(result, Reply) and result.prompt_tokens is None:
            result.prompt_tokens = request.size // 2
        return result


class _ModelHandler(Handler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        if self.server.key_is_bad:
            return self.do_GET()
        if self.path.startswith("/api/"):
            return self._send_page(json.loads(raw))
        if batch_api.is_batch_path(self.path):
            return batch_api.serve_post(self, raw)
        body = json.loads(raw)
        result = self.server.respond(body, self.headers)
        if result == HANG:
            self.server.closing.wait(120)
        elif isinstance(result, Raw) and isinstance(result.body, list):
            events = "".join(f"data: {json.dumps(event)}\n\n" for event in result.body)
            self.send(result.status, events.encode(), EVENT_STREAM)
        elif isinstance(result, Raw):
            self.send(result.status, result.body, result.headers)
        elif isinstance(result, Failure):
            error = {"message": result.message, **result.extra}
            self.send(result.status, error if "/converse" in self.path else {"error": error})
        elif result == HALF_SENT:
            self.send(200, b'{"id": ', length=1000)
        elif isinstance(result, Reply):
            self._send_reply(result, body)

    def _send_reply(self, reply, body):
        if "/messages" in self.path and body.get("stream"):
            self.send(200, api_bodies.named_events(api_bodies.anthropic_events(reply)), EVENT_STREAM)
        elif "/messages" in self.path:
            self.send(200, api_bodies.anthropic_message(reply))
        elif "/converse" in self.path:
            self.send(200, api_bodies.converse_response(reply))
        elif "/responses" in self.path and body.get("stream"):
            self.send(200, api_bodies.openai_response_stream(reply), EVENT_STREAM)
        elif "/responses" in self.path:
            self.send(200, api_bodies.openai_response(reply))
        elif ":generateContent" in self.path:
            self.send(200, api_bodies.gemini_response(reply))
        elif "/conversations" in self.path:
            self.send(200, api_bodies.mistral_conversation(reply))
        elif body.get("stream"):
            self.send(200, api_bodies.chat_stream(reply), EVENT_STREAM)
        else:
            self.send(200, api_bodies.chat_completion(reply))

    def _send_page(self, body=None):
        self.server.pages_asked.append(self.path)
        page = self.server.pages.get(self.path, {"data": []})
        page = page(body) if callable(page) else page
        if page == TRICKLE:
            self.send(200, b"{", length=2**30)
            while not self.server.closing.wait(0.1):
                self.wfile.write(b" ")
            return
        self.send(*((page.status, page.body) if isinstance(page, Raw) else (200, page)))

    def do_GET(self):
        if self.server.key_is_bad:
            return self.send(401, {"error": {"message": "Incorrect API key provided"}})
        if batch_api.is_batch_path(self.path):
            return batch_api.serve_get(self)
        self._send_page()


COMMIT = "c" * 40
"""Where `main` is, in every dataset that a `FileServer` lists."""


class FileServer(Loopback):
    """Serves `files` by path, with the headers that the Hub adds. The first `cuts` transfers stop half-way."""

    def __init__(self, files, cuts=0):
        super().__init__(_FileHandler)
        self.files, self.cuts, self.status = files, cuts, None
        self.has_blocked_xet = False
        """It then offers every file through a Xet store, which refuses to give it."""

    def stand_in_for_hub(self, monkeypatch, cache):
        """Sets what the client makes of HF_ENDPOINT and HF_HOME when it is imported."""
        from huggingface_hub import constants

        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(os.environ["HF_ENDPOINT"], self.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))


class _FileHandler(Handler):
    def do_GET(self):
        path = unquote(self.path).partition("?")[0]
        if self.server.status:
            return self.send(self.server.status, {})
        if "/xet-read-token/" in path:
            store = {"x-xet-cas-url": f"{self.server.url}/store", "x-xet-access-token": "t"}
            token = {"casUrl": store["x-xet-cas-url"], "accessToken": "t", "exp": 2**33}
            return self.send(200, token, store | {"x-xet-token-expiration": 2**33})
        if path.startswith("/store/"):
            return self.send(403, {})
        if listing := re.fullmatch(r"/api/datasets/([\w/-]+?)/(revision|tree)/\w+", path):
            return self._list(f"/datasets/{listing[1]}/resolve/{COMMIT}/", listing[2])
        commit = re.search(r"/resolve/(\w+)/", path)
        headers = {"x-repo-commit": commit[1]} if commit else {}
        if path not in self.server.files:
            return self.send(404, {}, headers | {"x-error-code": "EntryNotFound"})
        content = self.server.files[path]
        length, headers["etag"] = len(content), f'"{hashlib.sha256(content).hexdigest()}"'
        if self.server.has_blocked_xet:
            route = f"{self.server.url}/api/datasets/set/xet-read-token/main"
            headers |= {"x-xet-hash": "a" * 64, "x-xet-refresh-route": route}
        if self.command == "GET":
            self.server.requests.append(path)
            if self.server.cuts:
                self.server.cuts -= 1
                content = content[: length // 2]
        self.send(200, content, headers, length)

    def _list(self, base, kind):
        files = {path.removeprefix(base): body for path, body in self.server.files.items() if path.startswith(base)}
        if not files:
            return self.send(401, {}, {"x-error-code": "RepoNotFound"})  # as the Hub answers without a token
        tree = [{"type": "file", "path": name, "size": len(body), "oid": "0"} for name, body in files.items()]
        about = {"id": "set", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        self.send(200, tree if kind == "tree" else about)

    do_HEAD = do_GET
