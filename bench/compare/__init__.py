"""Times tkern beside PyTorch, ONNX Runtime and ggml on this CPU."""
