"""The instance, and the cost of a plan.

A plan is a list for each machine, of job numbers in order, with CLEAN wherever the machine is to be cleaned.
A job that is in no list is sent out.
"""

import random
from typing import NamedTuple

JOBS, MACHINES, FAMILIES = 120, 6, 10
CLEAN = -1
CLEANING_TIME = 22
DAY, PEAK = 160, 60  # A job that starts in the first PEAK of a DAY pays three times for its power.


class Job(NamedTuple):
    family: int
    release: int
    due: int
    fine: int  # For each unit of time late.
    wear: int  # The per cent that it adds to later jobs' times, until a cleaning.
    power: int
    outside: int  # The price of sending it out.
    times: list[int]  # On each machine.


class Instance(NamedTuple):
    jobs: list[Job]
    setup: list[list[int]]  # The time to change from one family to another. A clean machine needs none.


def make_instance(seed):
    rng = random.Random(seed)
    slowness = [[rng.uniform(0.7, 1.7) for _ in range(MACHINES)] for _ in range(FAMILIES)]
    jobs = []
    for _ in range(JOBS):
        family, size, release = rng.randrange(FAMILIES), rng.randint(8, 40), rng.randrange(380)
        job = Job(
            family=family,
            release=release,
            due=release + size + rng.randint(15, 170),
            fine=rng.randint(1, 8),
            wear=rng.randint(1, 12),
            power=rng.randint(0, 30),
            outside=size * rng.randint(6, 20),
            times=[round(size * factor * rng.uniform(0.85, 1.15)) for factor in slowness[family]],
        )
        jobs.append(job)
    setup = [[0 if a == b else rng.randint(3, 30) for b in range(FAMILIES)] for a in range(FAMILIES)]
    return Instance(jobs, setup)


def machine_cost(instance, machine, sequence):
    cost = now = wear = 0
    family = None
    for number in sequence:
        if number == CLEAN:
            now, wear, family = now + CLEANING_TIME, 0, None
            continue
        job = instance.jobs[number]
        start = max(job.release, now + (0 if family is None else instance.setup[family][job.family]))
        now = start + job.times[machine] * (100 + wear) // 100
        cost += job.power * (3 if start % DAY < PEAK else 1) + job.fine * max(now - job.due, 0)
        wear, family = wear + job.wear, job.family
    return cost


def plan_cost(instance, plan):
    made = [number for sequence in plan for number in sequence if number != CLEAN]
    if len(plan) != MACHINES or len(made) != len(set(made)) or not set(made) <= set(range(JOBS)):
        raise ValueError("A plan has one list for each machine, and holds each job at most once.")
    outside = sum(instance.jobs[number].outside for number in set(range(JOBS)) - set(made))
    return outside + sum(machine_cost(instance, machine, sequence) for machine, sequence in enumerate(plan))


def simple_plan(instance):
    """In order of due time, each job goes where it adds least."""
    plan = [[] for _ in range(MACHINES)]
    for number in sorted(range(JOBS), key=lambda number: instance.jobs[number].due):
        added, machine = min(
            (machine_cost(instance, m, [*old, number]) - machine_cost(instance, m, old), m)
            for m, old in enumerate(plan)
        )
        if added < instance.jobs[number].outside:
            plan[machine].append(number)
    return plan
