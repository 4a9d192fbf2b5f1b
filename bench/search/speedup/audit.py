import re
from collections import Counter

VOWELS = "aeiou"
SAME_PAYEE = 5  # The greatest distance between two spellings of one name.
HISTORY_S = 20_000
TOGETHER_S = 90


def parse(line):
    seconds, name, amount = line.split(";")
    words = re.findall("[a-z]+", name.lower())
    whole, cents = amount.replace(",", "").split(".")
    name = " ".join(sorted(word for word in words if word not in ("ltd", "inc", "the")))
    return int(seconds), name, int(whole) * 100 + int(cents)


def gap_cost(text, i):
    return 1 if i and text[i] == text[i - 1] else 3


def are_close(a, b):
    """An edit distance in which doubled letters, swapped neighbours and wrong vowels are cheap."""
    rows = [[0]]
    for j in range(len(b)):
        rows[0].append(rows[0][j] + gap_cost(b, j))
    for i, x in enumerate(a):
        above, drop = rows[i], gap_cost(a, i)
        row = [above[0] + drop]
        for j, y in enumerate(b):
            change = 0 if x == y else 2 if x in VOWELS and y in VOWELS else 3
            cost = min(above[j] + change, above[j + 1] + drop, row[j] + gap_cost(b, j))
            if i and j and x == b[j - 1] and y == a[i - 1]:
                cost = min(cost, rows[i - 1][j - 1] + 2)
            row.append(cost)
        if min(row) > SAME_PAYEE and min(above) > SAME_PAYEE:
            return False
        rows.append(row)
    return rows[-1][-1] <= SAME_PAYEE


def link(names):
    """Maps each name to the first, in alphabetical order, of those that a chain of close names reaches."""
    payee = {name: name for name in names}
    for i, a in enumerate(names):
        for b in names[:i]:
            if payee[a] != payee[b] and are_close(a, b):
                kept, dropped = sorted((payee[a], payee[b]))
                payee = {name: kept if old == dropped else old for name, old in payee.items()}
    return payee


def unusual(payments):
    """The positions of payments far from the median of their payee's recent ones."""
    found, history = [], {}
    for position, (seconds, payee, cents) in enumerate(payments):
        earlier = history.setdefault(payee, [])
        recent = sorted(amount for then, amount in earlier if seconds - then <= HISTORY_S)
        if len(recent) >= 5:
            median = recent[len(recent) // 2]
            spread = sorted(abs(amount - median) for amount in recent)[len(recent) // 2]
            if abs(cents - median) > 5 * spread:
                found.append(position)
        earlier.append((seconds, cents))
    return found


def companions(payments):
    """The 20 pairs of payees that are most often paid at about the same time."""
    counts = Counter()
    for i, (seconds, payee, _) in enumerate(payments):
        others = set()
        for j in range(i - 1, -1, -1):
            if seconds - payments[j][0] > TOGETHER_S:
                break
            others.add(payments[j][1])
        counts.update(tuple(sorted((payee, other))) for other in others - {payee})
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:20]


def audit(lines):
    parsed = sorted((parse(line) for line in lines), key=lambda payment: payment[0])
    payee = link(sorted({name for _, name, _ in parsed}))
    payments = [(seconds, payee[name], cents) for seconds, name, cents in parsed]
    totals = {}
    for _, name, cents in payments:
        totals[name] = totals.get(name, 0) + cents
    return {"totals": totals, "unusual": unusual(payments), "companions": companions(payments)}
