"""The native runtime: IR text in, machine code out, and the driver and threads that run it."""
