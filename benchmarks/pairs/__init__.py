from . import cnn, gpu, inputs, jobs, mlp, overhead

PAIRS = {**jobs.PAIRS, **overhead.PAIRS, **mlp.PAIRS, **inputs.PAIRS, **cnn.PAIRS, **gpu.PAIRS}
