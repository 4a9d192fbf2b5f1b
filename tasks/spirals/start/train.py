"""Trains a network with one hidden layer, and prints its validation loss."""

import argparse

import numpy as np
from spirals import CLASSES, log_loss, training_set, validation_set

HIDDEN = 32
STEPS = 3000
BATCH = 32
LEARNING_RATE = 0.05


def forward(weights: dict[str, np.ndarray], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hidden = np.maximum(x @ weights["w1"] + weights["b1"], 0)
    logits = hidden @ weights["w2"] + weights["b2"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def train(rng: np.random.Generator) -> dict[str, np.ndarray]:
    x, labels = training_set()
    weights = {
        "w1": rng.normal(0, 1, (2, HIDDEN)),
        "b1": np.zeros(HIDDEN),
        "w2": rng.normal(0, HIDDEN**-0.5, (HIDDEN, CLASSES)),
        "b2": np.zeros(CLASSES),
    }
    for _ in range(STEPS):
        batch = rng.integers(len(x), size=BATCH)
        hidden, probabilities = forward(weights, x[batch])
        error = (probabilities - np.eye(CLASSES)[labels[batch]]) / BATCH
        back = error @ weights["w2"].T * (hidden > 0)
        gradients = {"w1": x[batch].T @ back, "b1": back.sum(0), "w2": hidden.T @ error, "b2": error.sum(0)}
        for name, gradient in gradients.items():
            weights[name] -= LEARNING_RATE * gradient
    return weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    model = train(np.random.default_rng(parser.parse_args().seed))
    np.savez("model.npz", **model)
    x, labels = validation_set()
    print(f"val_loss: {log_loss(forward(model, x)[1], labels):.5f}")
