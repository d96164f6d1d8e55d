"""The logic of one call. It does no I/O and reads no clock: events and the time come in, and
commands go out. `call.Call` is the entry point; the other modules are its parts."""
