"""Made-up ledgers, in which payees' names are often mistyped."""

import random

SYLLABLES = ["ba", "ber", "co", "dan", "el", "fi", "gor", "in", "ka", "lo", "man", "ne", "or", "ri", "st"]


def mistype(rng, name):
    i = rng.randrange(1, len(name) - 1)
    slips = [
        name[i] * 2 + name[i + 1],
        name[i + 1],
        name[i + 1] + name[i],
        rng.choice("aeiost") + name[i + 1],
    ]
    return name[:i] + rng.choice(slips) + name[i + 2 :]


def ledger(seed, payments=10_000, payees=60):
    rng = random.Random(seed)
    spellings = []
    for _ in range(payees):
        names = [" ".join("".join(rng.choices(SYLLABLES, k=rng.randint(2, 3))) for _ in range(2))]
        for _ in range(3):
            names.append(mistype(rng, rng.choice(names)))
        spellings.append(names)
    lines, seconds = [], 0
    for payee in rng.choices(range(payees), [1 / (rank + 4) for rank in range(payees)], k=payments):
        seconds += rng.randrange(14)
        form = rng.choice(["{}", "{} Ltd.", "The {}", "{}, Inc"])
        name = rng.choice([str.title, str.upper, str])(form.format(rng.choice(spellings[payee])))
        amount = rng.lognormvariate(3 + payee % 5, 0.6)
        lines.append(f"{seconds + rng.randrange(40)};{name};{amount:,.2f}")
    return lines
