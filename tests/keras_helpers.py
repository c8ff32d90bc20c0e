"""Keras, which fixes its backend on import. Its own default is TensorFlow."""

import importlib
import os

os.environ.setdefault("KERAS_BACKEND", "jax")
keras = importlib.import_module("keras")
