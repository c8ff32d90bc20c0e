"""What the rules on growth with size share."""

from typing import Any

from induced import Finding
from induced_plugins.rules.shared.wording import path_in_words

FIX = "model, optimizer = s.at(size)  # s is what scaling returned"


def as_power(growth: Any, row: Any, column: str) -> str:
    """A power, and what it comes to over the sizes that were measured."""
    small, large, power = growth.sizes[0], growth.sizes[-1], row[column]
    if power == -float("inf"):
        return f"until rounding leaves nothing at size {large}"
    factor = float(f"{(large / small) ** abs(power):.2g}")
    return f"as size^{power:.1f}, which is {factor:,g}-fold from size {small} to {large}"


def name_of(row: Any) -> str:
    name = path_in_words(row["where"])
    return f"the sum after {name}" if "+" in row.name else name


def at_layer(row: Any, code: str, message: str, power: float, severity: Any = None) -> Finding:
    return Finding(code, message, int(row["layer"]), float(power), FIX, row["where"], severity)


def off_layers(growth: Any, column: str, limit: float) -> Any:
    """Modules that only return a layer's result are left out, so that each is counted once."""
    layers = growth.layers.query("is_judged and kind != 'module'")
    return layers[growth.exceeds(layers, column, limit)]


def off_parameters(growth: Any, limit: float) -> Any:
    """By the effect on their own layer, in the order of those layers. A block that is added with
    depth may make that up by a factor elsewhere, so those are left out."""
    table = growth.parameters.query("count == 0 and acts_in != ''")
    table = table[growth.exceeds(table, "own", limit)]
    return table.iloc[growth.layers.index.get_indexer(table["acts_in"]).argsort(kind="stable")]


def first_change(growth: Any, layers: Any, parameters: Any, verb: str) -> tuple[Any, str, float]:
    """The first layer that is off, a message and the power. What a parameter adds there may still
    be hidden by the change that reaches that layer, and is then named by itself."""
    first = min([*layers.index, *parameters["acts_in"]], key=growth.layers.index.get_loc)
    row = growth.layers.loc[first]
    if first in layers.index:
        figures, column, whose = row, "step", "first steps"
        cause = f" Most of it comes from {row['moved_by']}." * bool(row["moved_by"])
    else:
        figures, column, whose = parameters.iloc[0], "own", f"steps of {parameters.index[0]}"
        cause = ""
    how = as_power(growth, figures, column)
    message = f"The change that the {whose} make in {name_of(row)} {verb} {how}.{cause}"
    return row, message, figures[column]
