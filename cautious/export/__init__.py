"""A whole model as one ONNX file, which needs only ONNX Runtime."""
