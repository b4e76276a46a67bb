"""Work on blocks of data, in this process or on a Ray cluster."""
