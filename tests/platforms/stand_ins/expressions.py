"""Argo's expressions."""

import re


def evaluate(expression, values):
    """As much of the expr language as Python shares with it."""
    text = re.sub(r"([\w.]+) matches ('.*?')", r"re.search(\2, \1)", expression)
    text = re.sub(
        r"tasks\['(.*?)'\]\.outputs\.parameters\['(.*?)'\]", r"values['tasks.\1.outputs.parameters.\2']", text
    )
    text = re.sub(r"workflow\.parameters\['(.*?)'\]", r"values['workflow.parameters.\1']", text)
    text = re.sub(r"\b(lastRetry\.\w+|retries)\b", r"values['\1']", text)
    text = text.replace("&&", "and").replace("||", "or").replace("!(", "not (")
    return bool(eval(text, {"values": values, "re": re, "asFloat": float, "asInt": int, "lower": str.lower}))
