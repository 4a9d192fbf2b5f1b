"""The researcher that is a language model: its turns, prompts, tools, teams and recall."""
