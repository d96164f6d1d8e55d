from bridge.admin import agents, tools

__all__ = ["agents", "tools"]
