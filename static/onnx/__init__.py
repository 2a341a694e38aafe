"""Export to ONNX. Only the primitives need a translation, since composites are decomposed."""
