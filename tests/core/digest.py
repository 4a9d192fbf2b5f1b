"""A digest of the decisions of simulated runs, which shows that a change of code changed no decision.

python -m tests.core.digest    # writes it anew, after POLICY_VERSION was raised
"""

import hashlib
import json
from pathlib import Path

import msgspec

from eventflow.core.decide import POLICY_VERSION
from tests.simulation import simulate

FILE = Path(__file__).with_name("digest.json")
SEEDS = range(300)


def without_english(event):
    fields = msgspec.to_builtins(event)
    for name in ("setup", "detail", "summary", "subject"):
        fields.pop(name, None)
    if fields["type"] == "caution_raised":
        del fields["message"]
    if fields["type"] == "gate_decided":
        del fields["reason"]
        fields["trace"] = [(check["name"], check["passed"]) for check in fields["trace"]]
    return fields


def digest(events):
    text = json.dumps([without_english(event) for event in events], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


if __name__ == "__main__":
    digests = [digest(simulate(seed)) for seed in SEEDS]
    FILE.write_text(json.dumps({"policy_version": POLICY_VERSION, "seeds": digests}, indent=0) + "\n")
