"""The admin's pages for agents, prompts and tools. Nodes serve them."""

from bridge.admin import agents, tools

__all__ = ["agents", "tools"]
