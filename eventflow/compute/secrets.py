"""Secret values in this process's environment, and keeping them out of text.

A name such as DB_PASSWORD or OPENAI_API_KEY makes any value a secret, except a placeholder or a path. Under a
name that only might hold one, such as SORT_KEY, the value must look randomly generated.
"""

import functools
import os
import re
from typing import Any
from urllib.parse import unquote

WITHHELD = "[secret]"
_SECRET_OPTION = re.compile("api.?key|token$|secret|password|authorization", re.IGNORECASE)
# A shorter secret turns up in ordinary text by chance, so text is not searched for it.
_SHORTEST = 8

_PASSWORD_NAME = re.compile(r"(PASSWORD|PASSWD|PASSPHRASE|_PASS|_PWD)(?![A-Z])")
_KEY_NAME = re.compile(
    r"(SECRET|TOKEN|(API|ACCESS|AUTH|PRIVATE|SECRET|MASTER|ADMIN|SIGNING|ENCRYPTION|LICENSE)_?KEYS?)(?![A-Z])"
)
_POSSIBLE_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|PWD|CREDENTIAL|AUTH)S?(?![A-Z])")
# Settings that describe a secret, and a tokenizer's tokens.
_SETTING_NAME = re.compile(
    r"_(FILE|PATH|DIR|URL|URI|ENDPOINT|NAME|ID|TYPE|COLUMN|FIELD|HEADER|ENV|VAR|PREFIX|MODE|METHOD|FORMAT"
    r"|BACKEND|PROVIDER|LENGTH|SIZE|LIMIT|COUNT|BUDGET|TTL|TIMEOUT|POLICY|STRATEGY)$"
    r"|(^|_)(PAD|EOS|BOS|UNK|SEP|CLS|MASK|STOP|START|END|SPECIAL|IMAGE|MAX|PER)_TOKEN"
    r"|(^|_)(FIRST|SECOND|FORWARD|BACKWARD|SINGLE)_PASS"
)

# A value that is made of these words alone is a placeholder, a well-known default or a switch.
_PLACEHOLDER_WORDS = """
    a abc admin ai any api bar change cpp default dummy empty example fake false foo goes here host ignored
    insert is jan key kobold lite llama llm lm local me minio mock my mysql n needed no none not nothing null
    off ollama on open pass placeholder postgres real replace required root secret server set sglang sk some
    studio test testing thing todo token true unused used vllm whatever word x yes your
    0 1 123 1234 12345 123456 12345678
"""
# The longest word is tried first and there is no backtracking, so a match takes linear time.
_PLACEHOLDER = re.compile(
    rf"(?:{'|'.join(sorted(_PLACEHOLDER_WORDS.split(), key=len, reverse=True))}|[\W_])*+", re.IGNORECASE
)
_FILE_NAME = re.compile(r"(~|\.{0,2})/[\w./ -]+\.[a-z]\w{1,5}")
_SERVICE_PREFIX = re.compile(r"sk[-_]|hf_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|gsk_|xai-|AKIA|AIza")
_URL_LOGIN = re.compile(r"://([^\s:/@]*)(?::([^\s/]+))?@")
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)=([^\s;&]+)")


def is_secret(name: str, value: str) -> bool:
    """Whether a variable is a key or a password, or has one inside it."""
    return bool(_secrets_of(name, value))


def known_secrets() -> list[str]:
    return sorted(_names_by_secret())


def secret_in(text: str) -> str | None:
    """The name of a variable whose secret the text holds."""
    return next((name for secret, name in _names_by_secret().items() if secret in text), None)


def redact(text: str) -> str:
    """Replace every known secret."""
    for secret in sorted(known_secrets(), key=len, reverse=True):
        text = text.replace(secret, WITHHELD)
    return text


def _names_by_secret() -> dict[str, str]:
    return {
        secret: name
        for name, value in sorted(os.environ.items())
        for secret in _secrets_of(name, value)
        if len(secret) >= _SHORTEST
    }


@functools.cache
def _secrets_of(name: str, value: str) -> tuple[str, ...]:
    """The texts that would give a variable's secret away: its value, and the secret parts of that."""
    value = value.strip()
    parts = _url_secrets(value)
    for inner_name, inner in _ASSIGNMENT.findall(value):  # As in a connection string or a URL's query.
        if len(inner) >= _SHORTEST and _is_credential(inner_name, inner):
            parts.append(inner)
    if _is_credential(name, value):
        # A private key is printed line by line, and a list of keys is used one at a time.
        parts += [part for part in re.split(r"[\s,\"]+", value) if _looks_generated(part)]
        return (value, *parts)
    return (value, *parts) if parts else ()


def _url_secrets(value: str) -> list[str]:
    found = []
    for user, password in _URL_LOGIN.findall(value):
        if not _PLACEHOLDER.fullmatch(password):
            found += [password, unquote(password), f"{user}:{password}@"]
        if len(user) >= 20 and _looks_generated(user):  # A token can take the user's place.
            found.append(user)
    return found


def _is_credential(name: str, value: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).upper()
    if _PLACEHOLDER.fullmatch(value) or _is_path(value):
        return False
    is_setting = _SETTING_NAME.search(name)
    if _PASSWORD_NAME.search(name) and not is_setting:
        return True
    if len(value) < _SHORTEST:
        return False
    if _KEY_NAME.search(name) and not is_setting and not _is_a_word_token(name, value):
        return True
    if _POSSIBLE_NAME.search(name):
        return bool(_SERVICE_PREFIX.match(value)) or _looks_generated(value)
    return bool(_SERVICE_PREFIX.match(value)) and len(value) >= 20 and _looks_generated(value)


def _is_a_word_token(name: str, value: str) -> bool:
    """As in LABEL_TOKEN=positive. A name that also says what the token is for, such as API_TOKEN, is none."""
    bare = name.endswith("_TOKEN") and not re.search("API|ACCESS|AUTH|SECRET|PRIVATE|ADMIN|BEARER", name)
    return bare and bool(re.fullmatch(r"[A-Za-z][a-z]{,11}", value))


def _is_path(value: str) -> bool:
    return os.sep in value and bool(_FILE_NAME.fullmatch(value) or os.path.exists(os.path.expanduser(value)))


def _looks_generated(value: str) -> bool:
    """Words and numbers come in pieces of a few characters. Random text has many tiny ones, or a huge one."""
    if re.search(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){4}", value):  # Hexadecimal digits, or a UUID.
        return True
    if re.fullmatch(r"[\w+/-]{22,}={1,2}", value):  # Base64, by its padding.
        return True
    for run in re.findall(rf"[A-Za-z0-9]{{{_SHORTEST},}}", value):
        lengths = [len(piece) for piece in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", run)]
        if max(lengths) >= 20 or (len(run) >= 24 and not run.isalpha()):
            return True
        is_a_name = len(run) < 16 and re.search(r"[A-Za-z][a-z]{3}", run)  # As in Qwen2VL7B.
        if len(lengths) >= 5 and len(run) <= 4 * len(lengths) and not is_a_name:
            return True
    return False


def without_secrets(value: Any, *, named: bool = False, key: str = "") -> Any:
    """A JSON value with known secrets removed; if `named`, also the strings under keys that say so."""
    if isinstance(value, dict):
        return {name: without_secrets(item, named=named, key=name) for name, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item, named=named, key=key) for item in value]
    if isinstance(value, str):
        return WITHHELD if named and _SECRET_OPTION.search(key) else redact(value)
    return value
