"""A blend of the network and the trees."""
