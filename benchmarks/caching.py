"""The prompt tokens computed, and the prompt bill, of ten questions a chat against one.

    python benchmarks/caching.py [WRITINGS]

WRITINGS is given to `mrcr generate --writings`. The loopback server caches and bills as the providers document: a
prefix is served only once a request that wrote it has been answered, a read costs a tenth, and a marked write a
quarter more. It keeps the eight chats that were used last.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, OrderedDict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from pathlib import Path

from measure import OUR_INSPECT

READ_PRICE, WRITE_PRICE, CHATS_KEPT, SECONDS_TO_ANSWER = 0.1, 1.25, 8, 1.0
PROVIDERS = {
    "Marked blocks (Anthropic)": ["anthropic/claude-sonnet-4-5"],
    "Explicit mode (GPT-5.6)": ["openai/gpt-5.6", "-M", "responses_api=false", "-M", "explicit_prompt_cache=true"],
    "Any prefix (vLLM, earlier GPTs)": ["openai-api/bench/m"],
}


class CachingServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.kept: OrderedDict[int, set[int]] = OrderedDict()  # by chat, the hashes of its cached prefixes
        self.tokens: Counter[str] = Counter()
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def serve(self, body: dict, needs_marks: bool) -> Counter[str]:
        contents = (message["content"] for message in body["messages"])
        blocks = [block for each in contents for block in ([{"text": each}] if isinstance(each, str) else each)]
        hashes = list(
            accumulate((block["text"] for block in blocks), lambda before, text: hash((before, text)), initial=0)
        )
        ends = list(accumulate((len(block["text"]) // 4 for block in blocks), initial=0))
        marked = [n for n, block in enumerate(blocks, 1) if {"cache_control", "prompt_cache_breakpoint"} & block.keys()]
        cacheable = marked if needs_marks else range(len(hashes))
        chat = hashes[len(blocks) // 2]
        with self.lock:
            read = max((ends[n] for n in cacheable if hashes[n] in self.kept.get(chat, ())), default=0)
        time.sleep(SECONDS_TO_ANSWER)
        written = ends[marked[-1]] - read if needs_marks and marked else 0
        used = Counter(read=read, written=written, fresh=ends[-1] - read - written)
        with self.lock:
            self.kept[chat] = self.kept.pop(chat, set()) | {hashes[n] for n in cacheable}
            if len(self.kept) > CHATS_KEPT:
                self.kept.popitem(last=False)
            self.tokens += used
        return used


class _Handler(BaseHTTPRequestHandler):
    server: CachingServer

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        is_anthropic = "/messages" in self.path
        used = self.server.serve(body, needs_marks=is_anthropic or "prompt_cache_options" in body)
        if is_anthropic:
            usage = {"input_tokens": used["fresh"], "output_tokens": 1, "cache_read_input_tokens": used["read"]}
            reply = {"role": "assistant", "content": [{"type": "text", "text": "No."}], "stop_reason": "end_turn"}
        else:
            usage = {"prompt_tokens": used.total(), "completion_tokens": 1, "total_tokens": used.total() + 1}
            usage["prompt_tokens_details"] = {"cached_tokens": used["read"]}
            reply = {
                "choices": [{"index": 0, "message": {"role": "assistant", "content": "No."}, "finish_reason": "stop"}]
            }
        content = json.dumps(reply | {"id": "x", "model": body["model"], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        pass


def run(data: Path, model: list[str]) -> tuple[float, float]:
    """The tokens computed, and the bill in tokens at the full price."""
    server = CachingServer()
    address = f"http://127.0.0.1:{server.server_port}" + ("" if model[0].startswith("anthropic") else "/v1")
    command = [OUR_INSPECT, "eval", "inspect_mrcr/mrcr", "-T", f"data={data}", "--model", *model]
    flags = ["--model-base-url", address, "--max-tokens", "1000", "--display", "none", "--no-log-realtime"]
    keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "BENCH_API_KEY"), "none")
    subprocess.run([*command, *flags], cwd=data.parent, env=os.environ | keys, check=True, capture_output=True)
    server.shutdown()
    used = server.tokens
    return used["fresh"] + used["written"], used["fresh"] + WRITE_PRICE * used["written"] + READ_PRICE * used["read"]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MRCR_CACHE_DIR"] = f"{scratch}/cache"
        sets = {questions: Path(scratch, f"{questions}.parquet") for questions in (1, 10)}
        for questions, path in sets.items():
            options = ["--bins", "8k-128k", "--per-bin", "30", "--questions-per-chat", str(questions)]
            writings = ["--writings", sys.argv[1]] if sys.argv[1:] else []
            subprocess.run(
                [OUR_INSPECT.with_name("mrcr"), "generate", path, *options, *writings], check=True, capture_output=True
            )
        print("| Cache | Tokens computed | Prompt bill |\n|---|---|---|")
        for name, model in PROVIDERS.items():
            one, ten = (run(path, model) for path in sets.values())
            print(f"| {name} | {ten[0] / one[0]:.3f} | {ten[1] / one[1]:.3f} |", flush=True)


if __name__ == "__main__":
    main()
