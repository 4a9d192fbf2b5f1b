"""A plug-in: a table as a task, with its baseline researcher, its blend and `predict`."""
