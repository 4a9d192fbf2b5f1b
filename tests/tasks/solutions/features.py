"""Better features for the vibration task: each tone's strength at multiples of the shaft's own speed."""

import numpy as np


def extract(signals):
    spectrum = np.abs(np.fft.rfft(signals.astype(float), 2048, axis=1))
    speed = 75 + spectrum[:, 75:180].argmax(axis=1)
    places = np.round(np.outer(speed, [0.5, 1, 2, 3])).astype(int)
    tones = np.take_along_axis(spectrum, places, axis=1)
    bands = [spectrum[:, start : start + 110].mean(axis=1) for start in (560, 670, 780, 900)]
    return np.column_stack([tones, *bands]) / tones[:, [1]]
