"""Post-training INT8 quantization: the steps that are independent of the model format."""
