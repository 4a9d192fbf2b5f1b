"""The user's own coding agent as the researcher: its model and its account, with only eventflow's tools."""
