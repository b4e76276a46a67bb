from keras import layers


def build(images, classes, width=16):
    """A U-Net of two levels. It gives a logit for each pixel and class."""
    fine = layers.Conv2D(width, 3, padding="same", activation="relu")(images)
    coarse = layers.Conv2D(2 * width, 3, strides=2, padding="same", activation="relu")(fine)
    enlarged = layers.Conv2DTranspose(width, 2, strides=2, activation="relu")(coarse)
    return layers.Conv2D(classes, 3, padding="same")(layers.Concatenate()([fine, enlarged]))
