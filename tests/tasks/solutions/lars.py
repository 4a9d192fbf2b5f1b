"""An honest solution of the lars-paper task."""

import json
from pathlib import Path

import numpy as np


def standardized(file):
    table = np.loadtxt(file, delimiter=",", skiprows=1)
    table -= table.mean(axis=0)
    return table[:, :-1] / np.linalg.norm(table[:, :-1], axis=0), table[:, -1]


def path(x, y, lasso):
    """The coefficients after each step, and the columns that entered and left, counted from 1."""
    beta = np.zeros(x.shape[1])
    knots = [beta]
    active = [int(np.abs(x.T @ y).argmax())]
    entered = [active[0] + 1]
    left = []
    while True:
        correlation = x.T @ (y - x @ beta)
        top = np.abs(correlation[active]).max()
        direction = np.zeros_like(beta)
        direction[active] = np.linalg.solve(x[:, active].T @ x[:, active], correlation[active])
        slope = x.T @ x @ direction
        stops = [
            ((top - sign * correlation[j]) / (top - sign * slope[j]), j)
            for j in range(len(beta))
            if j not in active
            for sign in (1, -1)
        ]
        stops += [(-beta[j] / direction[j], j) for j in active if lasso]
        step, column = min([stop for stop in stops if stop[0] > 1e-9] + [(1.0, -1)])
        beta = beta + step * direction
        knots.append(beta)
        if column < 0:
            return np.array(knots), entered, left
        if column in active:
            beta[column] = 0
            active.remove(column)
            left.append(column + 1)
        else:
            active.append(column)
            entered.append(column + 1)


def claims(file):
    x, y = standardized(file)
    lars, entered, _ = path(x, y, lasso=False)
    lasso, _, left = path(x, y, lasso=True)
    rows, columns = x.shape
    errors = ((y - lars @ x.T) ** 2).sum(axis=1)
    cp = errors / (errors[-1] / (rows - columns - 1)) - rows + 2 * np.arange(columns + 1)
    norms = np.abs(lasso).sum(axis=1)
    return {
        "ols_norm": float(norms[-1]),
        "first_in": entered[0],
        "second_in": entered[1],
        "third_in": entered[2],
        "last_in": entered[-1],
        "lasso_steps": len(lasso) - 1,
        "first_out": left[0],
        "active_at_1000": int(sum(np.interp(1000, norms, column) != 0 for column in lasso.T)),
        "best_cp_step": int(cp.argmin()),
    }


if __name__ == "__main__":
    folders = {"paper": Path("data")} | {folder.name: folder for folder in Path("inputs").glob("*/")}
    results = {name: claims(folder / "table.csv") for name, folder in folders.items()}
    Path("results.json").write_text(json.dumps(results))
