"""The stock components. Importing them loads neither TensorFlow nor a dataframe library."""

from .evaluate.definition import evaluate
from .preprocess_table.definition import preprocess_table
from .train.definition import train

__all__ = ["evaluate", "preprocess_table", "train"]
