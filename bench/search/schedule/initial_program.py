import random

from workshop import MACHINES, plan_cost, simple_plan


def solve(instance, seed):
    """Returns a plan. This one swaps jobs at random, and keeps what helps."""
    rng = random.Random(seed)
    best = simple_plan(instance)
    best_cost = plan_cost(instance, best)
    for _ in range(1000):
        plan = [list(sequence) for sequence in best]
        a, b = (plan[rng.randrange(MACHINES)] for _ in range(2))
        i, j = rng.randrange(len(a)), rng.randrange(len(b))
        a[i], b[j] = b[j], a[i]
        if (cost := plan_cost(instance, plan)) < best_cost:
            best, best_cost = plan, cost
    return best
