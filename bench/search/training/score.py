"""Scores predictions.npy against the private labels."""

import sys

import numpy as np

labels, predictions = np.load("private/test_y.npy"), np.load("predictions.npy").astype(float)
if predictions.shape != (len(labels), 8) or not (predictions >= 0).all():
    sys.exit("Expected a row of 8 probabilities for each recording.")
if not np.allclose(predictions.sum(axis=1), 1, atol=1e-3):
    sys.exit("Each row of probabilities must sum to 1.")
print(f"accuracy: {(predictions.argmax(axis=1) == labels).mean():.4f}")
print(f"log_loss: {-np.log(predictions[np.arange(len(labels)), labels].clip(1e-9)).mean():.5f}")
