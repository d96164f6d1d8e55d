from bridge.models.agents import Agent, PhoneNumber
from bridge.models.prompts import Prompt
from bridge.models.state import CallState
from bridge.models.tools import Tool

__all__ = ["Agent", "CallState", "PhoneNumber", "Prompt", "Tool"]
