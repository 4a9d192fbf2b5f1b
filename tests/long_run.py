"""A long scripted run against a service with a small window, and what its prompts held."""

import json
import os
import random
from dataclasses import dataclass

from eventflow.core import events as ev
from tests.endpoint import Scripted, call, error, offered, say, text_of
from tests.harness import answer, events_of, research, toy_task

STEERING, BEST, FACT = "never use the number thirteen", "0.03125", "the vault code is 7741"


@dataclass
class Report:
    requests: int = 0
    refused: int = 0
    lacking: int = 0  # Prompts without the task, the steering or, once there is one, the best score.
    sent_bytes: int = 0
    repeated_bytes: int = 0
    recalled: bool = False
    folds: int = 0
    merges: int = 0

    @property
    def repeated_share(self):
        return self.repeated_bytes / self.sent_bytes


def long_run(folder, *, steps, window_tokens):
    """The service names no window, so the run has to find it. Steps write 20 to 150 words each."""
    report, rng = Report(), random.Random(0)
    step, previous = 0, ""

    def script(request):
        nonlocal step, previous
        body, text = json.dumps([request.get("tools"), request["messages"]]), text_of(request)
        report.requests += 1
        report.sent_bytes += len(body)
        report.repeated_bytes += len(os.path.commonprefix([body, previous]))  # noqa: RUF071
        previous = body
        report.lacking += not all(
            part in text for part in ["Write the toy number", STEERING] + [BEST] * (step > 0)
        )
        if len(json.dumps(request)) // 4 > window_tokens:
            report.refused += 1
            return error(400, {"error": {"code": "context_length_exceeded", "message": "Too long."}})
        if not offered(request):
            return say("Many notes were written. " * 20)
        step += 1
        if step == 1:
            return answer(BEST)
        if step == 10:
            return call("bash", command="echo the vault code is $((7700 + 41))")
        if step == steps:
            assert FACT not in text, "the fact should have been folded away"
            return call("recall", query="vault code")
        if step > steps:
            report.recalled = FACT in request["messages"][-1]["content"]
            return answer(0)
        return call("write_file", path="notes.txt", content=f"step {step} " + "note " * rng.randint(20, 150))

    with Scripted(script, keep=False) as server:
        research(toy_task(folder / "toy"), folder / "run", server, "-m", STEERING, "--stop-at-score", 0)
    folds = events_of(folder / "run", ev.PromptCompacted)
    report.folds, report.merges = len(folds), sum(bool(one.compaction.summaries) for one in folds)
    return report
