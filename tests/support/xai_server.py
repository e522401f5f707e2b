"""A loopback stand-in for xAI's gRPC API."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from xai_sdk.proto import chat_pb2, chat_pb2_grpc, sample_pb2, usage_pb2

from support.api_bodies import Failure
from support.servers import Request

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}


class XaiServer(chat_pb2_grpc.ChatServicer):
    """`script` gives a reply's text or a `Failure`."""

    def __init__(self):
        self.script = lambda request: request.answer
        self.requests = []
        self._server = grpc.server(ThreadPoolExecutor(4))
        chat_pb2_grpc.add_ChatServicer_to_server(self, self._server)
        self._port = self._server.add_insecure_port("127.0.0.1:0")

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *error):
        self._server.stop(0).wait()

    def model(self):
        """Arguments for `eval`."""
        args = {"use_insecure_channel": True, "streaming": False}
        return {"model": "grok/grok-4", "model_base_url": f"127.0.0.1:{self._port}", "model_args": args}

    def GetCompletion(self, asked, context):
        messages = [{"content": "".join(part.text for part in message.content)} for message in asked.messages]
        self.requests.append(request := Request({"messages": messages}))
        result = self.script(request)
        if isinstance(result, Failure):
            context.abort(_CODES[result.status], result.message)
        message = chat_pb2.CompletionMessage(content=result, role=chat_pb2.ROLE_ASSISTANT)
        output = chat_pb2.CompletionOutput(finish_reason=sample_pb2.REASON_STOP, message=message)
        usage = usage_pb2.SamplingUsage(prompt_tokens=request.size // 2, completion_tokens=50)
        return chat_pb2.GetChatCompletionResponse(outputs=[output], usage=usage)
