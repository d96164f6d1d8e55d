"""The model leg: the Realtime protocol and its socket."""
