"""The ops by family: each with its shape rule, NumPy kernel and gradient rule."""
