from . import cnn, inputs, mlp

PAIRS = {**mlp.PAIRS, **inputs.PAIRS, **cnn.PAIRS}
