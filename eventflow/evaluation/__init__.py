"""Module names that stored runs' own files call. They stay for good, and only forward."""
