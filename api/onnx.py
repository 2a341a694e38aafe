"""Export to ONNX."""

from twinstep.static.onnx.export import export

__all__ = ["export"]
