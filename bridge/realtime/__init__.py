"""Connects to Realtime providers: the protocol, the socket, and the pool of spare sessions.

Nodes use it for each call's model leg. The worker uses it to render prompts, and `doctor` to probe
providers.
"""
