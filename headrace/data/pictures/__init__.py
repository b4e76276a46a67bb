"""Images and masks: finding, decoding and pairing them."""
