"""The researcher that needs no language model."""
