"""Sounds: a waveform in, by way of its log-mel spectrogram."""
