"""A bundle in the form that Triton, DeepStream, Polygraphy or another ONNX runtime takes."""
