"""Loop kernels: a target-free loop IR, how fused groups become it, and its lowering to LLVM."""
