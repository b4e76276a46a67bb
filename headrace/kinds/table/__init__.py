"""Tables: a row is an example, and each column an input.

`preprocess` makes a dataset. It decides the columns' `roles`, reads the `labels`, looks for `entities` and periods to
split by, has `fitting` find the statistics of the `features`, and checks for `leaks`.

`kind` is the way in for all that follows. New data, from a file or from a server's `requests`, passes through the
`reader`, and `drift` compares it with training's. `decoding` turns stored rows back into columns, and `identity` knows
the rows of an earlier dataset again. Only `encoding` imports TensorFlow.
"""
