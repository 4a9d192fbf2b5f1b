"""Researchers: the protocol, the floor, and the language model with its prompts and teams."""
