import base64
import random
import string

import pytest

from eventflow.compute.secrets import is_secret, redact, secret_in

ORDINARY = """
SORT_KEY=timestamp PRIMARY_KEY=customer_id PARTITION_KEY=CustomerLifetimeValue GROUP_KEYS=store_id,item_id
CACHE_KEY=resnet50-imagenet-2024-01-31 MODEL_KEY=efficientnetb0 S3_KEY=datasets/2024/train.parquet
TOKENIZERS_PARALLELISM=disabled MAX_TOKENS=10000000 TOKEN_BUDGET=10000000 MAX_TOKEN=10000000
PAD_TOKEN=<|endoftext|> TOKENIZER=bert-base-uncased KEYBOARD=us-international SECRET_NAME=production
HF_TOKEN_PATH=/missing/token GOOGLE_APPLICATION_CREDENTIALS=/missing/project-1a2b3c4d5e6f.json
PYTHON_KEYRING_BACKEND=keyring.backends.null.Keyring PASSWORD_STORE_DIR=/missing/store PWD=/missing/folder
OPENAI_API_KEY=lm-studio OPENAI_API_KEY=not-needed OPENAI_API_KEY=EMPTY OPENAI_API_KEY=ollama
OPENAI_API_KEY=sk-no-key-required OPENAI_API_KEY=token-abc123 OPENAI_API_KEY=placeholder
OPENAI_API_KEY=anything OPENAI_API_KEY=<your-api-key> OPENAI_API_KEY= POSTGRES_PASSWORD=password
DATABASE_URL=postgres://postgres:postgres@localhost/db DATABASE_URL=postgres://reader@localhost:5432/db
OPENAI_BASE_URL=http://localhost:1234/v1 ASK_PASSWORD=false BRANCH=sk-learn-pipeline-upgrade
MODEL_KEY=Qwen2VL7B TARGET_KEY=SalePrice2024Q1 LABEL_TOKEN=positive
GIT_COMMIT=9703c17a9703c17a9703c17a9703c17a9703c17a REPOSITORY=ssh://git@example.invalid/a.git
"""


@pytest.mark.parametrize("setting", ORDINARY.split())
def test_words_numbers_paths_and_placeholders_are_no_secrets(monkeypatch, setting):
    name, _, value = setting.partition("=")
    monkeypatch.setenv(name, value)
    assert not is_secret(name, value)
    assert redact(f"use {value}") == f"use {value}"
    assert secret_in(f"use {value}") is None


@pytest.mark.parametrize(
    ("name", "value", "part"),
    [
        ("OPENAI_API_KEY", "{}", "sk-proj-4fT9xQ2mZ7bL1cV8"),
        ("OPENAI_API_KEY", "{}", "purple-monkey-dishwasher"),
        ("HF_TOKEN", "{}\n", "hf_abcdefghijklmnop"),
        ("AWS_SECRET_ACCESS_KEY", "{}", "/q7Rw2/K9madeUp+xY3bN5"),
        ("DB_PASSWORD", "{}", "correcthorse"),
        ("PGPASSWORD", "{}", "83920174"),
        ("smtpPass", "{}", "correct horse"),
        ("KAGGLE_KEY", "{}", "0f3a9c1d5e7b2a4c6d8e0f1a3b5c7d9e"),
        ("SERVICE_KEY", "{}", "123e4567-e89b-12d3-a456-426614174000"),
        ("MY_OPENAI", "{}", "sk-proj-4fT9xQ2mZ7bL1cV8"),
        ("GEMINI_API_KEYS", "k3Jd8sLq0Zx7Vb2N,{}", "p9Wm4rTy6Uc1Ae5G"),
        ("DATABASE_URL", "postgres://app:{}@db.invalid/sales", "correcthorse"),
        ("DATABASE_URL", "postgres://app:correct%40horse@db.invalid/sales", "correct@horse"),
        ("DATABASE_URL", "postgres://{}db.invalid/sales", "app:hunter2@"),
        ("DATABASE_URL", "postgres://db.invalid/sales?user=app&password={}", "correcthorse"),
        ("REDIS_URL", "redis://:{}@db.invalid", "correcthorse"),
        ("ODBC", "Server=db;Password={};Database=sales", "correcthorse"),
        ("REMOTE", "https://{}@example.invalid/a.git", "ghp_4fT9xQ2mZ7bL1cV8k3Jd"),
        ("DEPLOY_KEY", "-----BEGIN KEY-----\n{}\n-----END KEY-----", "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU"),
    ],
)
def test_keys_and_passwords_are_found_and_named(monkeypatch, name, value, part):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # It quotes the value.
    monkeypatch.setenv(name, value.format(part))
    assert is_secret(name, value.format(part))
    assert redact(f"use {part} here") == "use [secret] here"
    assert secret_in(f"use {part} here") == name
    assert secret_in("-----BEGIN KEY----- sales app") is None


def test_a_short_password_is_withheld_but_not_sought_in_text(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "tiger")
    assert is_secret("DB_PASSWORD", "tiger")
    assert redact("class: tiger") == "class: tiger"


def test_random_keys_are_secrets_under_a_name_that_says_little():
    rng = random.Random(0)
    for _ in range(1000):
        assert is_secret("SERVICE_KEY", rng.randbytes(16).hex())
        assert is_secret("SERVICE_KEY", base64.urlsafe_b64encode(rng.randbytes(32)).decode())
        assert is_secret("SERVICE_KEY", "".join(rng.choices(string.ascii_letters + string.digits, k=32)))
