"""What the rules on growth with size share."""

from typing import Any

from induced import Finding

FIX = "model, optimizer = s.at(size)  # s is what scaling returned"


def as_power(growth: Any, row: Any, column: str) -> str:
    """A power, and what it comes to over the sizes that were measured."""
    small, large, power = growth.sizes[0], growth.sizes[-1], row[column]
    if power == -float("inf"):
        return f"until rounding leaves nothing at size {large}"
    factor = float(f"{(large / small) ** abs(power):.2g}")
    return f"as size^{power:.1f}, which is {factor:,g}-fold from size {small} to {large}"


def name_of(row: Any) -> str:
    path = row["where"]
    name = f"module {path}" if path.isdigit() else path or "the output"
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
