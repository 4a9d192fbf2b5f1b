"""Tasks: the protocol for a kind of task, packages, evaluators, fingerprints and checks."""
