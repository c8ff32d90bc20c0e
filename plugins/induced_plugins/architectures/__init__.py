"""The architectures that ship with `induced`, and the layers that they share."""

import importlib

_NAMES = "mlp", "resnet", "cnn", "rnn", "transformer", "glu", "gcn"
ARCHITECTURES = {
    name: getattr(importlib.import_module(f"{__name__}.{name}"), name) for name in _NAMES
}
