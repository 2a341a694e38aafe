"""`jit.to_static`: records eager code as a Program, and knows when the record still holds.

`function` is the public face, and `cache` chooses how each call goes. To `trace` a call:

1. `tracer` runs it on symbolic tensors, while `watch` hands the names in its `lines` to `reach`,
   which notes the `contents` of Python objects as `facts` and `routes`: the `guard`.
2. `closing` finds what outlives the call and plans a `replay`, with its `gradients`, `results` and
   `stores`. The compiled Program is found by its `structure`.

A later call checks the guard, natively by its `fingerprint`, and runs the replay.
"""
