"""Kernels for matrix products, convolutions and pooling, with fused elementwise epilogues."""
