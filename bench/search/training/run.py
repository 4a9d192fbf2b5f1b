"""Trains under the CPU limit, and writes predictions.npy. Usage: python run.py SEED"""

import importlib
import sys
import time

import numpy as np

LIMIT_S = 1.5

x, y, test_x = (np.load(f"data/{name}.npy") for name in ("train_x", "train_y", "test_x"))
began = time.process_time()
predictions = importlib.import_module("train").fit_predict(x, y, test_x, int(sys.argv[1]))
spent = time.process_time() - began
print(f"CPU seconds: {spent:.2f}")
if spent > LIMIT_S:
    sys.exit(f"That is over the limit of {LIMIT_S} CPU seconds.")
np.save("predictions.npy", predictions)
