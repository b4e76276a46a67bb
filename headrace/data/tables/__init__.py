"""Tables: from the bytes of a file to typed columns and fitted features."""
