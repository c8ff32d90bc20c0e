"""The paths of a Keras model's layers and weights."""

import inspect
from typing import Any


# `induced.initialisers` prints this function's source, so it imports what it needs.
def parts_of(layer: Any, path: Any = "") -> Any:
    """(path, layer or weight) for all that it holds. A name that Keras has made up differs from
    one model to the next, so such a layer goes by its attribute or by its place in `layers`."""
    import keras

    for weight in layer._trainable_variables + layer._non_trainable_variables:
        yield path + _name_of(weight, layer, layer.weights, "weights"), weight
    inner = layer.layers if isinstance(layer, keras.Model) else layer._layers
    for part in inner:
        own = path + _name_of(part, layer, inner, "layers")
        yield own, part
        yield from parts_of(part, own + ".")


def _name_of(part: Any, owner: Any, siblings: Any, listed: Any) -> Any:
    kind = "".join(filter(str.isalnum, type(part).__name__.lower()))
    stem = part.name.rstrip("0123456789").replace("_", "")
    is_made_up = kind in (stem, part.name.replace("_", ""))
    if not is_made_up and sum(other.name == part.name for other in siblings) == 1:
        return part.name
    for name, value in (vars(owner) | vars(owner).get("_modules", {})).items():
        places = enumerate(value if isinstance(value, list) else ())
        for path, held in [(name, value), *((f"{name}.{i}", item) for i, item in places)]:
            if held is part and not name.startswith("_"):
                return path
    return f"{listed}.{[other is part for other in siblings].index(True)}"


ACCESS_CODE = f"""\
import keras

{inspect.getsource(parts_of)}

{inspect.getsource(_name_of)}

weights = {{path: part for path, part in parts_of(model) if isinstance(part, keras.Variable)}}
shapes = {{path: tuple(weight.shape) for path, weight in weights.items()}}


def read(path):
    value = keras.ops.convert_to_numpy(weights[path])
    return value if value.itemsize >= 4 else value.astype("float32")


def write(path, array):
    weights[path].assign(array)
""".replace(": Any", "").replace(" -> Any", "")
