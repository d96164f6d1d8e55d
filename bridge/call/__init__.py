"""The core of one call: a state machine that does no I/O and reads no clock.

Events and the time go in, and commands come out. A node runs one `call.Call` for each of its calls,
and `bridge.runtime` carries out the commands. The other modules are the parts of `Call`.

The parts follow three conventions:

- Each part owns its fields. Another part may read the public ones, but changes them only by calling
  a method.
- All parts append their commands to one shared list, `out`, which `Call` returns after each event.
- No part sets a timer. It exposes a `deadline`, and its `advance(now)` does whatever has become
  due.
"""
