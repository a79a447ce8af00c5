"""Models as ONNX files."""

from chainerdqn.export.writing import export_onnx

__all__ = ["export_onnx"]
