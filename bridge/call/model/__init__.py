"""The model leg of the call's core: which Realtime session is in use, and when it is replaced."""
