"""One model call against a scripted service, and the pieces that such tests are made of."""

import asyncio
import copy

from eventflow.models.client import Endpoint, ModelClient
from eventflow.researchers.model.tools import definitions
from tests.endpoint import Scripted

ASK = [{"role": "system", "content": "The task."}, {"role": "user", "content": "Go on."}]
WIRES = [{}, {"stream": False}, {"api": "responses"}, {"api": "responses", "stream": False}]


def attempts(endpoint, histories, quirks=(), timeout_s=20, silence=None):
    """One client's result for each history. Quirks are passed back, as the core does."""

    async def run():
        client, learned, results = ModelClient(endpoint, silence), list(quirks), []
        for messages in histories:
            before = copy.deepcopy(messages)
            result = await client.complete(
                messages, definitions(["bash"]), quirks=learned, timeout_s=timeout_s
            )
            assert messages == before
            if quirk := getattr(result, "quirk", None):
                assert quirk not in learned
                learned.append(quirk)
            results.append(result)
        await client.close()
        return results

    return asyncio.run(run())


def ask(answer, messages=ASK, *, quirks=(), **settings):
    """The result of one attempt, and the one request that it made."""
    with Scripted([answer], strict=True) as server:
        [result] = attempts(Endpoint("tiny", server.url, **settings), [messages], quirks)
    [request] = server.requests
    assert not server.refusals
    return result, request


def after(reply, messages=ASK):
    answers = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in reply.calls]
    return [*messages, reply.message, *(answers or [{"role": "user", "content": "Call a tool."}])]


def bash_call(id, arguments='{"command": "ls"}', **more):
    return {"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}, **more}


def turn(id, **fields):
    message = {"role": "assistant", "content": None, "tool_calls": [bash_call(id)], **fields}
    return [message, {"role": "tool", "tool_call_id": id, "content": "ok"}]


def whole(finish="stop", **message):
    return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish}]}


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
