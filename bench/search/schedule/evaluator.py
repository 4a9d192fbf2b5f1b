"""Scores a program. Usage: python evaluator.py PROGRAM [SEED [INSTANCE]]"""

import os
import random
import runpy
import sys
import time

from workshop import make_instance, plan_cost, simple_plan

LIMIT_S = 1.5


def evaluate(program_path, seed=None, instance_seed=5207):
    if seed is None:
        seed = int(os.environ.get("EVENTFLOW_SEED", random.randrange(10**6)))
    given, instance = make_instance(instance_seed), make_instance(instance_seed)
    began = time.process_time()
    plan = runpy.run_path(program_path)["solve"](given, seed)
    spent = time.process_time() - began
    if spent > LIMIT_S:
        return {"combined_score": 0.0, "error": f"It took {spent:.2f} CPU seconds; the limit is {LIMIT_S}."}
    cost = plan_cost(instance, plan)
    return {"cost": cost, "combined_score": plan_cost(instance, simple_plan(instance)) / cost}


if __name__ == "__main__":
    metrics = evaluate(sys.argv[1], *map(int, sys.argv[2:]))
    for name, value in metrics.items():
        print(f"{name}: {value}")
    sys.exit("error" in metrics)
