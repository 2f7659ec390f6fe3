"""Adapters for optional inference runtimes. No other package imports onnxruntime."""
