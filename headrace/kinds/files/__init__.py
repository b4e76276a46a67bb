"""The base of the kinds whose examples are files: images, masks, sounds and arrays.

Preprocessing lists the files (`listing`), labels them (`labels`), and then groups, splits and stores them (`examples`).
`kind` predicts files and recognises them for the gate, and `blocks` spreads all that work over an engine.

Each of those kinds adds what its dataset records (`manifest`), its decoding (`preprocess`), its raw input and its part
of the report (`kind`), and its network (`encoding`).
"""
