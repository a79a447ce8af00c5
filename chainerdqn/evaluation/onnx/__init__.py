"""Models as ONNX files."""

from chainerdqn.evaluation.onnx.writing import export_onnx

__all__ = ["export_onnx"]
