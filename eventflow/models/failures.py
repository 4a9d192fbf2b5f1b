"""What a service's error means, and what to change before the next attempt."""

import re
from collections.abc import Collection, Mapping

import msgspec

from eventflow.core.values import FailureKind
from eventflow.models import waits
from eventflow.models.values import Failure, Json
from eventflow.models.wires import WIRES

NOT_FOUND = "Check --model, and --base-url, which usually ends in /v1."
UNEXPLAINED = "Check --model, --base-url and any --model-option."
KEY_NAME = "{key}"  # In an advice, it stands for the variable that holds the service's key.
DECLINED = (
    "If this recurs, reword the task or the guidance within the service's usage policy, "
    "or choose another model with --model."
)
IN_BODY = 200  # The status of an error that arrived inside a reply, with no code of its own.


class Rule(msgspec.Struct, frozen=True):
    """A rule with a quirk applies only until that quirk has been learned."""

    kind: FailureKind
    pattern: str  # Searched for in the whole body, in lower case.
    advice: str
    statuses: Collection[int] = ()  # Empty for any status.
    quirk: str | None = None
    api: str | None = None  # The one wire format that it applies to, if not to all.


_BAD = (IN_BODY, 400, 404, 422)
_TEMPLATE = (*_BAD, 500)  # llama.cpp and Ollama answer 500 when a chat template raises.
_OLLAMA = (
    "The server cut the prompt to fit its window. "
    "For Ollama, raise OLLAMA_CONTEXT_LENGTH; then give the same number to --context."
)
_UNREADABLE_CALL = (
    "The model wrote a tool call that the service could not read. "
    "If this recurs, choose another model with --model."
)
_MONEY = "The account is out of credit or over its spending limit: add credit or raise the limit."
_DAILY = "A daily limit is used up: wait for it to reset, or use another key or model."
_SHRINK = "The prompt is too long for the model, and has to be shortened."
_KEY = f"Set {KEY_NAME} to a key that may use this model."
_NAME = "Check the name given to --model."
_CAP = "Give --model-option max_tokens=N, within the model's limit and above any thinking budget."
_NO_CACHE = "To pay in full for every prompt, give --model-option cache_control=null."
_WAIT = "This usually passes; if not, check the service's status."
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|maximum (context|model|prompt) length|prompt is too long"
    r"|exceeds? (the )?(available )?context (limit|window|size)|exceeds the maximum number of tokens"
    r"|takes at most \d|context size has been exceeded|input is too long|context length (of only|is only)"
)
_STALE_REASONING = (
    r"signature|different conversation|redacted_thinking` block"
    r"|encrypted content for|invalid_encrypted|\brs_\w"
)
# The first rule that matches decides.
RULES = (
    Rule("quota", r"insufficient_quota|credit_balance_exhausted|_(spend|usage)_limit_exceeded", _MONEY),
    Rule("quota", r"credit balance is too low|api usage limits|spend(ing)? (cap|limit)", _MONEY),
    Rule("quota", r'enforced_spend_limit_reached|"billing_error"', _MONEY),
    Rule("quota", r"key limit exceeded", _MONEY, (403,)),
    Rule("quota", "", _MONEY, (402,)),
    Rule("overflow", r"request too large", _SHRINK),
    Rule("quota", r'quotaid": ?"[\w-]*perday|(requests|tokens|models)[ -]per[ -]day', _DAILY, (IN_BODY, 429)),
    Rule("overflow", _OVERFLOW, _SHRINK),
    Rule("overflow", "", _SHRINK, (413,)),
    # Every request has a user message, so the server has dropped it.
    Rule("overflow", r"no user query found in messages", _OLLAMA),
    Rule("transient", r"rate_limit_exceeded|rate limit reached", _WAIT, (IN_BODY,)),
    Rule("filtered", r'content_filter"|content_policy|was flagged|exists risk', "A filter stopped it."),
    Rule("filtered", r"blocked by content filtering", "A filter stopped it."),
    Rule("refused", r"api key not valid|invalid_api_key|api_key_invalid", _KEY),
    Rule("refused", "", _KEY, (401, 403)),
    Rule("refused", r"model_not_found|deploymentnotfound", _NAME),
    Rule("refused", r'"message": ?"model: ', _NAME, (404,), api="messages"),
    # The Messages API demands the cap, so leaving it out is no remedy.
    Rule("refused", r"\bmax_tokens\b", _CAP, (400,), api="messages"),
    Rule("refused", r"cache_control", _NO_CACHE, (400, 422), api="messages"),
    Rule("refused", r"auto-tool-choice", "Start vLLM with --enable-auto-tool-choice and --tool-call-parser."),
    Rule("refused", r"requires --jinja", "Start llama-server with --jinja."),
    Rule("refused", r"does not support tools|support tool use", "Choose a model that can call tools."),
    Rule("refused", r"failed to parse tool call arguments", "It cannot read an earlier call.", (500,)),
    Rule("empty", r"tool_use_failed|malformed_function_call", _UNREADABLE_CALL),
    Rule("adjusted", r"v1/responses", "Switching to the Responses API.", _BAD, "api:responses", "chat"),
    Rule("adjusted", r"v1/chat/completions|supported (with|by|in|for) (the )?responses|operationnotsupported",
         "Switching to Chat Completions.", _BAD, "api:chat", "responses"),
    Rule("adjusted", r"reasoning_content.{0,80}passed back|missing.{0,20}reasoning_content",
         "Giving earlier turns an empty reasoning_content.", _BAD, "fill:reasoning_content"),
    Rule("adjusted", r"missing.{0,20}thought_signature",
         "Marking earlier calls as unsigned.", _BAD, "fill:thought_signature"),
    Rule("adjusted", r"not support the effort parameter",
         "Leaving out the reasoning effort from now on.", _BAD, "drop:output_config", "messages"),
    Rule("adjusted", _STALE_REASONING,
         "Leaving out the signed reasoning of earlier turns.", _BAD, "unsign:{last_call}"),
    Rule("adjusted", r"(call|tool_use).id.{0,120}(length|pattern|too long)|\.id'?: string too long",
         "Sending shorter call ids.", _TEMPLATE, "ids:short"),
    Rule("adjusted", r"only supports single tool.calls",
         "Sending earlier calls one to a turn.", _TEMPLATE, "calls:single"),
    Rule("adjusted", r"messages.{0,200}(extra inputs|is unsupported)|unknown .{0,20}(messages|input)\W+\d",
         "Sending earlier turns without their extra fields.", _BAD, "strip:fields"),
    Rule("refused", r"jinja exception|roles must alternate|only supports single tool.calls",
         "The server's chat template refuses this history: start it with one made for tools.", _TEMPLATE),
    Rule("refused", "", NOT_FOUND, (404, 405)),
    Rule("transient", "", _WAIT, {408, 409, 425, 429, *range(500, 600)} - {501, 505}),
)  # fmt: skip
_WINDOW = re.compile(
    r'(?:"n_ctx": ?|context (?:length|size|window) (?:is|of|\()(?: only)? ?'
    r"|(?:model|prompt) length (?:is|of) |takes at most |tokens allowed \(?"
    r"|\d(?: tokens)? (?:>|\\u003e) |request too large.*?limit:? )(\d{3,9})\b"
)


def classify(
    status: int,
    body: str,
    headers: Mapping[str, str],
    api: str,
    request: Json,
    quirks: Collection[str],
    last_call: str,
) -> Failure:
    """What an error means. The message is only the advice. `api` names the request's wire format."""
    text = re.sub(r'\\+"', '"', body.lower())  # Gateways nest the upstream error in a string.
    wait_ms = waits.requested_ms(headers, text)
    rule = _rule(status, text, api, request, quirks, last_call)
    retryable = headers.get("x-should-retry") == "true" and rule.advice == UNEXPLAINED
    if retryable or (status == 402 and "retry-after" in headers):
        rule = Rule("transient", "", _WAIT)
    elif headers.get("x-should-retry") == "false" and rule.kind == "transient" and wait_ms is None:
        rule = Rule("refused", "", "The service says that trying again will not help.")
    window = _WINDOW.search(text) if rule.kind == "overflow" else None
    return Failure(
        kind=rule.kind,
        message=rule.advice,
        body=body,
        retry_after_ms=wait_ms,
        window_tokens=int(window[1]) if window else None,
        quirk=rule.quirk,
    )


def after_a_reply(found: Failure) -> Failure:
    """An address that has worked is not wrong. A proxy answers 404 while the server behind it restarts."""
    if found.message == NOT_FOUND:
        return msgspec.structs.replace(found, kind="transient", message=_WAIT)
    return found


def guess_overflow(found: Failure, prompt_tokens: int) -> Failure:
    """Some servers refuse a prompt that is too long with a 400 that does not say so."""
    advice = (
        f"The prompt, of about {prompt_tokens:,} tokens, may be too long: if so, give the model's window "
        "to --context. Otherwise check --model, --base-url and any --model-option."
    )
    return msgspec.structs.replace(found, kind="overflow", message=advice, guessed=True)


def advice_for_empty(reason: str, *, filtered: bool) -> str:
    if filtered:
        return "A content filter withheld it. Reword the task, or choose another model with --model."
    if "malformed" in reason.lower():
        return _UNREADABLE_CALL
    return "If this recurs, check that the server has tools turned on, or choose another model with --model."


def _rule(status: int, text: str, api: str, request: Json, quirks: Collection[str], last_call: str) -> Rule:
    wire = WIRES[api]
    for rule in RULES:
        quirk = rule.quirk.format(last_call=last_call) if rule.quirk else None
        applies = (not rule.statuses or status in rule.statuses) and rule.api in (None, api)
        if applies and quirk not in quirks and re.search(rule.pattern, text):
            return msgspec.structs.replace(rule, quirk=quirk)
    if status == IN_BODY and "invalid_request" not in text:
        return Rule("transient", "", _WAIT)
    name = None
    if status in (IN_BODY, 400, 422):
        name = _named_parameter(text, request.keys() - wire.REQUIRED)
    if name in wire.CAP_NAMES and len(wire.CAP_NAMES) > 1 and "swap:cap" not in quirks:
        return Rule("adjusted", "", f"Sending {name} under its other name.", quirk="swap:cap")
    if name:
        return Rule("adjusted", "", f"Leaving out {name} from now on.", quirk=f"drop:{name}")
    return Rule("refused", "", UNEXPLAINED)


def _named_parameter(text: str, optional: Collection[str]) -> str | None:
    """The optional parameter that an error blames: the one in its `param` field, or else the first named."""
    mentions = []
    for name in optional:
        word = re.escape(name.lower())
        if "_" in name or len(name) > 9:
            pattern = rf"\b{word}\b"
        else:
            # A short name is also a common word, so it counts only if it is quoted or called a parameter.
            pattern = rf"""['"`]{word}['"`.:]|: {word}"|\b{word} (parameter|is not)\b"""
        if found := re.search(pattern, text):
            in_param_field = re.search(rf'"param": ?"{word}[".]', text)
            mentions.append((not in_param_field, found.start(), name))
    return min(mentions)[2] if mentions else None
