"""Time series, as windows over a table's rows.

`kind` is the entry point. `manifest` says what a dataset holds, and `windows` reads it. The other modules are for:

- time: `timeline`, `cadence` and `ordering`;
- preprocessing, which `preprocess` leads: `layout`, `histories`, `splitting`, `statistics` and `writing`;
- learning, which needs TensorFlow: `encoding`, `window_inputs` and `task`;
- predicting: `raw_input`, `future` and `predictions`;
- evaluating: `evaluation`.
"""
