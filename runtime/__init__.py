"""The only source of time, threads, locks and randomness, for the engine and the sandbox alike.

Code uses `clock`, `threads` and `chance`. They answer from the real machine, unless they are called
inside a `VirtualRuntime`. Lint refuses the standard library's own in all other source.
"""
