"""The `result/` folder of a run."""
