"""A repository and a command that prints a number, as a kind of task."""
