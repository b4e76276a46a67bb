"""Batch prediction with pandas and Keras. python predict_script.py fit|predict DATA"""

import sys

import joblib
import keras
import pandas as pd
from script import make_encoder, make_model

if __name__ == "__main__":
    frame = pd.read_csv(sys.argv[2])
    if sys.argv[1] == "fit":
        features = (encoder := make_encoder()).fit_transform(frame.drop(columns="label"))
        (model := make_model(features.shape[1:])).fit(features, frame.label, 256, verbose=0)
        joblib.dump(encoder, "encoder.joblib")
        model.save("model.keras")
    else:
        features = joblib.load("encoder.joblib").transform(frame).astype("float32")
        chances = keras.saving.load_model("model.keras").predict(features, batch_size=8_192, verbose=0).ravel()
        columns = {"prediction": (chances > 0.5) * 1, "probability_0": 1 - chances, "probability_1": chances}
        pd.DataFrame(columns).to_csv("theirs.csv", index=False)
