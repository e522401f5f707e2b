"""An OpenAI-compatible server on loopback that costs next to nothing, so that the harness is what is timed."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# About as long as a real reply, so that grading and diagnosis have their usual work to do.
FILLER = " ".join(f"line {number} of a reply that copies nothing," for number in range(40))


class InstantServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(
        self, hold_until: int = 0, answers: Sequence[str] = (), refuses: Callable[[bytes], bool] = lambda body: False
    ) -> None:
        """With `hold_until`, nothing is answered before that many requests are open at once.

        A row whose right answer is among `answers` is given that, and one that it `refuses` gets an error.
        """
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answers = {answer[:10]: answer for answer in answers}
        self.refuses = refuses
        self.arrivals: list[float] = []
        self.hold_until, self.released = hold_until, threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: InstantServer

    def do_GET(self) -> None:
        self._send({"data": [{"id": "instant"}]})

    def do_POST(self) -> None:
        self.server.arrivals.append(time.monotonic())
        body = self.rfile.read(int(self.headers["content-length"]))
        if len(self.server.arrivals) >= self.server.hold_until:
            self.server.released.set()
        self.server.released.wait(timeout=900)
        if self.server.refuses(body):
            return self._send({"error": {"message": "Refused."}}, status=400)
        prefix = body.rpartition(b"Prepend ")[2][:10].decode(errors="replace")
        message = {"role": "assistant", "content": self.server.answers.get(prefix, prefix + FILLER)}
        reply = {
            "id": "benchmark",
            "object": "chat.completion",
            "created": 0,
            "model": "instant",
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {
                "prompt_tokens": len(body) // 4,
                "completion_tokens": 400,
                "total_tokens": len(body) // 4 + 400,
            },
        }
        self._send(reply)

    def _send(self, body: dict, status: int = 200) -> None:
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        pass
