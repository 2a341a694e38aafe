"""Composite rules, and the pass that rewrites composites into primitives."""

from twinstep.prim import fallbacks, rules
from twinstep.prim.decomposition import decompose

__all__ = ["decompose", "fallbacks", "rules"]
