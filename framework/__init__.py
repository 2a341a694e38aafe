"""dtypes, Tensor, the op registry, the IR and its builder, and the backward walk."""
