"""The stand-in for the OpenAI Realtime API."""
