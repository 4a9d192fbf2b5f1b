"""Times one audit. Usage: python timing.py SEED"""

import hashlib
import json
import sys
import time

from audit import audit
from ledgers import ledger

lines = ledger(int(sys.argv[1]))
began = time.process_time()
result = audit(lines)
spent = time.process_time() - began
print("result", hashlib.sha256(json.dumps(result, sort_keys=True).encode()).hexdigest())
print(f"cpu_ms: {spent * 1000:.2f}")
