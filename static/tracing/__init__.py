"""`jit.to_static`: records eager code as a Program, and knows when the record still holds."""
