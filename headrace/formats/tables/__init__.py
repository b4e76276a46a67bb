"""Reading tables as people save them, and writing them.

A table is read in two stages:

1. `source.TableSource` gives its cells as the files hold them. Each format has a module. For CSV, `text` turns bytes
   into blocks of whole rows, and `delimited` parses those and leaves out the rows that are not data.
2. `typed.TypedTable` gives its values. `inference` finds a `columns.Column` for each column from a sample, and
   `parsing` converts each block. `spelling` knows how numbers, dates and missing values are written.

`formulas` adds columns that are computed from others, and `output` writes tables.
"""
