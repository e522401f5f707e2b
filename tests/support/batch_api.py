"""The batch APIs of OpenAI, Anthropic and Gemini, as a part of `ModelServer`."""

import itertools
import json
import math
import re
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from support import api_bodies

EXPIRED = "expired"
"""What a script returns for a request that its batch never reached."""
_LINES = {
    "/content": api_bodies.openai_batch_line,
    "/results": api_bodies.anthropic_batch_line,
    ":download": api_bodies.gemini_batch_line,
}
_GEMINI_STATES = {"in_progress": "RUNNING", "completed": "SUCCEEDED", "expired": "EXPIRED"}
_GEMINI_QUEUE_IS_FULL = {"code": 429, "message": "You exceeded your current quota.", "status": "RESOURCE_EXHAUSTED"}
_NO_COUNTS = dict.fromkeys(("completed", "failed", "succeeded", "canceled", "expired", "errored", "processing"), 0)


@dataclass
class Batch:
    bodies: dict
    tokens: int
    status: str = "in_progress"
    created: float = field(default_factory=time.time)
    results: dict = field(default_factory=dict)

    @property
    def created_at(self):
        return datetime.fromtimestamp(self.created, UTC).isoformat().replace("+00:00", "Z")


class BatchApi:
    """A batch is answered, and so billed, once: when it is first asked after, if `batches_may_end`."""

    def __init__(self):
        self.files, self.batches, self.numbers = {}, {}, itertools.count()
        self.uploaded, self.lock = b"", threading.Lock()
        self.enqueued_limit = None
        self.batches_may_end = True
        self.write_line = json.dumps
        self.on_step = lambda step: None
        """It is called with `upload`, `create`, `created`, `poll` or `download`, before the response is sent."""

    def enqueue(self, bodies):
        """A token is two characters."""
        self.on_step("create")
        tokens = sum(self.size_of(body) // 2 for body in bodies.values())
        waiting = sum(batch.tokens for batch in self.batches.values() if batch.status == "in_progress")
        status = "failed" if tokens + waiting > (self.enqueued_limit or math.inf) else "in_progress"
        name = f"batch{next(self.numbers)}"
        self.batches[name] = Batch(bodies, tokens, status)
        self.on_step("created")
        return name

    def keep_file(self, bodies):
        self.on_step("upload")
        name = f"file{len(self.files)}"
        self.files[name] = bodies
        return name

    def end(self, batch):
        with self.lock:
            if batch.status == "in_progress":
                batch.results = {key: self.respond(body, is_batched=True) for key, body in batch.bodies.items()}
                batch.status = "expired" if all(each == EXPIRED for each in batch.results.values()) else "completed"


def is_batch_path(path):
    return bool(re.search(r"/upload/|/files|/batches|:batchGenerateContent", path))


def serve_post(handler, raw):
    server, path = handler.server, handler.path
    if path.endswith(":batchGenerateContent"):
        file = json.loads(raw)["batch"]["inputConfig"]["fileName"].removeprefix("files/")
        name = server.enqueue(server.files[file])
        if server.batches[name].status == "failed":
            del server.batches[name]
            return handler.send(429, {"error": _GEMINI_QUEUE_IS_FULL})
        return handler.send(200, {"name": f"batches/{name}", "metadata": {}})
    if "/upload/" in path:
        return _serve_gemini_upload(handler, raw)
    if path.endswith("/files"):
        lines = [json.loads(line) for line in raw.splitlines() if line.startswith(b"{")]
        return handler.send(200, {"id": server.keep_file({line["custom_id"]: line["body"] for line in lines})})
    body = json.loads(raw)
    if "input_file_id" in body:
        return handler.send(200, {"id": server.enqueue(server.files[body["input_file_id"]])})
    handler.send(200, {"id": server.enqueue({each["custom_id"]: each["params"] for each in body["requests"]})})


def _serve_gemini_upload(handler, raw):
    server, command = handler.server, handler.headers["x-goog-upload-command"]
    if command == "start":
        server.uploaded = b""
        return handler.send(200, {}, {"x-goog-upload-url": f"{server.url}/upload/parts"})
    server.uploaded += raw
    if "finalize" not in command:
        return handler.send(200, {}, {"x-goog-upload-status": "active"})
    name = server.keep_file({line["key"]: line["request"] for line in map(json.loads, server.uploaded.splitlines())})
    handler.send(200, {"file": {"name": f"files/{name}"}}, {"x-goog-upload-status": "final"})


def serve_get(handler):
    server, path = handler.server, handler.path
    is_gemini = "x-goog-api-key" in handler.headers
    describe = _for_gemini if is_gemini else _for_anthropic if "/messages" in path else _for_openai
    name = re.search(r"batch\d+", path)
    if not (batch := server.batches.get(name[0])):
        return handler.send(404, {"error": {"code": 404, "message": f"No batch found with id {name[0]}"}})
    if ending := re.search("/content|/results|:download", path):
        server.on_step("download")
        lines = [_result_line(ending[0], key, batch) for key in batch.results]
        return handler.send(200, "\n".join(map(server.write_line, filter(None, lines))).encode())
    server.on_step("poll")
    if server.batches_may_end:
        server.end(batch)
    handler.send(200, describe(server, name[0], batch))


def _result_line(ending, key, batch):
    if batch.results[key] != EXPIRED:
        return _LINES[ending](key, batch.results[key], batch.bodies[key])
    return {"custom_id": key, "result": {"type": "expired"}} if ending == "/results" else None


def _for_openai(server, name, batch):
    about = {"id": name, "status": batch.status, "created_at": int(batch.created), "request_counts": _NO_COUNTS}
    if batch.status == "failed":
        message = "Enqueued token limit reached for gpt-4.1. Limit: 9 tokens."
        return about | {"errors": {"data": [{"code": "token_limit_exceeded", "message": message}]}}
    return about | {"output_file_id": name} if batch.status == "completed" else about


def _for_anthropic(server, name, batch):
    about = {"id": name, "created_at": batch.created_at, "request_counts": _NO_COUNTS}
    if batch.status == "in_progress":
        return about | {"processing_status": "in_progress"}
    return about | {"processing_status": "ended", "results_url": f"{server.url}/v1/messages/batches/{name}/results"}


def _for_gemini(server, name, batch):
    about = {"state": f"BATCH_STATE_{_GEMINI_STATES[batch.status]}", "createTime": batch.created_at}
    if batch.status == "completed":
        about["output"] = {"responsesFile": f"files/{name}"}
    return {"name": f"batches/{name}", "metadata": about}
