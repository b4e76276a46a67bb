"""Models that were trained elsewhere: with scikit-learn, with Keras, or as an ONNX file."""
