"""Sign-language landmarks: MediaPipe's face and hand points over time, each clip with the phrase that it spells."""

from polyfeed.landmarks._characters import Characters
from polyfeed.landmarks._loader import open_loader
from polyfeed.landmarks._settings import LandmarkSettings
from polyfeed.landmarks._tensors import flip, preprocess, resize

__all__ = ["Characters", "LandmarkSettings", "flip", "open_loader", "preprocess", "resize"]
