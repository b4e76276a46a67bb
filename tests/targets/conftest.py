import os

# Or Google's client would look for credentials at a metadata server, when `doctor` checks a gs:// location.
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:9"
