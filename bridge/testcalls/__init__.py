"""The bridge's part in test calls, which `monitoring.testcalls` places and judges.

A node uses `sandbox` and `signatures`. The worker and the commands use `phone`, which plays
Twilio's part, and `tool_health`.
"""
