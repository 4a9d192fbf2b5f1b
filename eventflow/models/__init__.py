"""The client for OpenAI-compatible model services."""
