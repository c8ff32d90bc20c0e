"""The adapter for the backend that Keras chose when it was imported."""

from typing import Any

import keras

from induced import Adapter, InducedError


class Refusal(Adapter):
    """It must load, since a model of another library may be judged beside such a Keras."""

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return isinstance(model, keras.layers.Layer)

    @classmethod
    def needs_batch(cls, model: Any) -> bool:
        raise InducedError(
            f"Keras is on its {keras.backend.backend()} backend, and induced follows Keras 3 on "
            "jax and torch only. Set KERAS_BACKEND=jax before Keras is imported. A model that "
            "uses only Keras's own layers and keras.ops runs there as it is."
        )


ADAPTER: type[Adapter] = Refusal
if keras.backend.backend() == "jax":
    from induced_plugins.frameworks.keras3.on_jax import KerasOnJax

    ADAPTER = KerasOnJax
elif keras.backend.backend() == "torch":
    from induced_plugins.frameworks.keras3.on_torch import KerasOnTorch

    ADAPTER = KerasOnTorch
