import numpy as np


def softmax(logits):
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def fit_predict(x, y, new_x, seed):
    """x and new_x are float32, (rows, 3, 48). Returns the probabilities of new_x's classes, (rows, 8)."""
    rng = np.random.default_rng(seed)
    mean, spread = x.mean(), x.std()
    x, new_x = (((rows - mean) / spread).reshape(len(rows), -1) for rows in (x, new_x))
    first = rng.normal(0, x.shape[1] ** -0.5, (x.shape[1], 64))
    second = rng.normal(0, 0.1, (64, 8))
    for _ in range(12):
        for batch in np.array_split(rng.permutation(len(x)), 60):
            hidden = np.maximum(x[batch] @ first, 0)
            error = (softmax(hidden @ second) - np.eye(8)[y[batch]]) / len(batch)
            first -= 0.03 * x[batch].T @ (error @ second.T * (hidden > 0))
            second -= 0.03 * hidden.T @ error
    return softmax(np.maximum(new_x @ first, 0) @ second)
