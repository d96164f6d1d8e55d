from bridge.models.agents import Agent, PhoneNumber
from bridge.models.prompts import Prompt
from bridge.models.tools import Tool

__all__ = ["Agent", "PhoneNumber", "Prompt", "Tool"]
