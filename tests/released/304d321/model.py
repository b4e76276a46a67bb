import keras


def build(encoded, units):
    return keras.layers.Dense(units)(keras.layers.Flatten()(encoded))


def by_pixel(encoded, units):
    return keras.layers.Dense(units)(encoded)
