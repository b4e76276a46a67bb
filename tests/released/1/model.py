import keras


def build(features, units):
    return keras.layers.Dense(units)(features)
