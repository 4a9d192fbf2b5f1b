"""Programs that the agent's interpreter runs, inside the sandbox. They need only the standard library."""

from pathlib import Path


def source(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
