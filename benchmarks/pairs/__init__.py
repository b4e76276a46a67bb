from . import mlp

PAIRS = {**mlp.PAIRS}
