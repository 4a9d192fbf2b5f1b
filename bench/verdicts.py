"""How often the real core's claim is true, and what its repeats cost in progress.

python -m bench.verdicts [RUNS]
"""

import sys
from statistics import fmean, stdev

from tests.noisy_runs import NoisyRun, claims_better, interval_holds

EFFECTS = (0, 0.5, 1, 3)


def _with_error(values: list[float]) -> str:
    return f"{fmean(values):.2f} ± {stdev(values) / len(values) ** 0.5:.2f}"


def row(effect: float, runs: int) -> str:
    raced = [NoisyRun(seed, effect).run() for seed in range(runs)]
    kept = [NoisyRun(seed, effect, repeats=1).run() for seed in range(runs)]
    holds = [held for outcome in raced if (held := interval_holds(outcome)) is not None]
    claimed = [outcome.state.claim.gain - outcome.true_gain for outcome in raced if outcome.state.claim]
    searched = [outcome.state.best.score - outcome.state.floor.score - outcome.true_gain for outcome in kept]
    cells = [
        f"{effect}",
        f"{fmean(map(claims_better, raced)):.1%}",
        f"{fmean(holds):.1%} of {len(holds)}",
        _with_error([outcome.true_gain for outcome in raced]),
        f"{fmean(claimed):+.2f}",
        _with_error([outcome.true_gain for outcome in kept]),
        f"{fmean(searched):+.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def main(runs: int = 1_000) -> None:
    print(
        "| s | says better | interval holds | true gain | overstated by "
        "| keep if better: true gain | overstated by |"
    )
    for effect in EFFECTS:
        print(row(effect, runs), flush=True)
    exact = [NoisyRun(seed, 1, noise=0).run() for seed in range(runs // 10)]
    extra = max(outcome.measurements - outcome.candidates for outcome in exact)
    print(f"With no noise, at most {extra} more measurements than candidates, in {len(exact)} runs.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
