"""The HTTP server behind `headrace serve`.

`server` has the routes. A request for predictions goes through `predictions`, which has a protocol (`tf_serving`,
`open_inference` or `sagemaker`) read it into a `Call`, and runs it on the model that `versions` holds.
"""
