"""A plug-in: workspaces on the nodes of a Ray cluster."""
