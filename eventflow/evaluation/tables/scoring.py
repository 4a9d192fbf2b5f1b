"""What `task/evaluate.py` imports in a table run of release 7c309de."""

from eventflow.tables.scoring import main

__all__ = ["main"]
