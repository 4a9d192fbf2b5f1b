"""Compares audit.py with reference.py, a copy of the untouched code."""

import json
import sys

import audit
import reference
from ledgers import ledger

for seed, (payments, payees) in enumerate([(0, 1), (1, 1), (40, 3), (300, 30), (600, 12), (3600, 16)]):
    found, expected = (module.audit(ledger(seed, payments, payees)) for module in (audit, reference))
    if json.dumps(found, sort_keys=True) != json.dumps(expected, sort_keys=True):
        sys.exit(f"The result differs on ledger({seed}, {payments}, {payees}).")
print("The results are the same.")
