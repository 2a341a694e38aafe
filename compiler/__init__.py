"""Primitives to fused, vectorised, threaded machine code."""
