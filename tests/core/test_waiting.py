"""No worker waits for ever, and none loses its GPU to a default."""

import pytest

from eventflow.core import events as ev
from eventflow.core.actions import Bash, Job, Submit
from tests.given import Given, first

HOUR_MS = 3_600_000
SERVER = Bash(command="serve", background=True)


def test_a_command_that_needs_what_the_workers_own_job_holds_is_answered_at_once():
    given = Given(cpus=2)
    given.start(SERVER)
    assert (
        first(given.reply(Bash(command="ls", cpus=1, timeout=2)), ev.ToolAnswered).refusal == "held_by_jobs"
    )
    assert first(given.reply(Bash(command="ls")), ev.LeaseGranted).cpus == ()


def test_a_command_that_fits_beside_the_workers_own_job_runs():
    given = Given(cpus=2)
    given.start(Bash(command="serve", background=True, cpus=1))
    assert first(given.reply(Bash(command="ls", cpus=1)), ev.LeaseGranted).cpus == (1,)


def test_two_workers_with_jobs_do_not_wait_for_each_other():
    given = Given(cpus=2, workers=2)
    given.start(SERVER)
    given.start(SERVER, worker="w1")
    for name in ("w0", "w1"):
        decisions = given.reply(Bash(command="ls", cpus=1), worker=name)
        assert first(decisions, ev.ToolAnswered).refusal == "held_by_jobs"


def test_a_command_queued_behind_another_workers_job_gives_up_after_its_timeout():
    given = Given(cpus=2, workers=2)
    given.start(Bash(command="serve", background=True, cpus=2))
    given.reply(Bash(command="train", timeout=600), worker="w1")
    assert given.wait(599_000) == []
    assert "never started" in first(given.wait(1_000), ev.CommandFinished).detail


def test_a_rebuild_queued_behind_a_job_gives_up_after_an_hour():
    given = Given(cpus=2, workers=2, task={"rebuild": "make"})
    given.start(Bash(command="serve", background=True, cpus=2))
    given.reply(Submit(summary="try"), worker="w1")
    assert first(given.wait(HOUR_MS), ev.ToolAnswered).refusal == "held_by_jobs"


def test_a_wait_for_a_job_returns_after_an_hour_and_the_job_goes_on():
    given = Given()
    job = given.start(SERVER)
    given.reply(Job(id=job, action="wait"))
    assert given.wait(HOUR_MS - 1) == []
    assert first(given.wait(1), ev.ToolAnswered).refusal == "still_running"
    assert not given.state.commands[job].stopping


def test_more_workers_than_gpus_queue_for_one_however_long_a_command_takes():
    given = Given(workers=2, cpus=4, gpus=1)
    training = given.start(Bash(command="train", timeout=10_000))
    assert given.state.lease_requests[training].lease.gpus == ("GPU-0",)
    assert first(given.reply(Bash(command="train", timeout=60), worker="w1"), ev.LeaseGranted) is None
    assert given.wait(2 * HOUR_MS) == []
    done = ev.CommandFinished(worker="w0", command_seq=training, outcome="exited", exit_code=0)
    lease = first(given.then(done), ev.LeaseGranted)
    assert (lease.worker, lease.gpus) == ("w1", ("GPU-0",))


@pytest.mark.parametrize(("background", "gpus"), [(True, 1), (False, 0)])
def test_a_second_job_queues_for_the_gpu_while_a_look_at_the_first_does_not(background, gpus):
    given = Given(gpus=1)
    given.start(SERVER)
    assert first(given.reply(Bash(command="x", background=background)), ev.CommandRequested).gpus == gpus


def test_a_wait_for_a_job_that_is_queued_behind_the_workers_own_is_answered_at_once():
    given = Given(cpus=2)
    server = given.start(SERVER)
    given.reply(Bash(command="train", background=True, cpus=1))
    answered = first(given.reply(Job(id=max(given.state.commands), action="wait")), ev.ToolAnswered)
    assert (answered.refusal, answered.detail) == ("job_queued", str(server))
