"""A network's scales as a table, and as code for PyTorch and Flax."""

import math
import textwrap
from typing import Any

import numpy as np

from induced.adapters.module import ModuleNetwork
from induced.model.inputs import as_inputs
from induced.model.layers import Residual
from induced.model.network import Network, require_network
from induced.model.node import descendants
from induced.tuning.scales import parameter_sites, scales_of

_CODE = """\
# PyTorch. It needs the affine maps to be defined in the order above.
maps = [m for m in model.modules() if isinstance(m, (nn.Linear, nn.Conv1d, nn.Conv2d))]
for m, w, b in zip(maps, weight_stds, bias_stds, strict=True):
    nn.init.normal_(m.weight, std=w)
    if m.bias is not None:
        nn.init.normal_(m.bias, std=b)

# Flax. Affine map i takes these as keywords: nnx.Linear(n_in, n_out, rngs=rngs, **inits[i])
normal = jax.nn.initializers.normal
pairs = zip(weight_stds, bias_stds)
inits = [dict(kernel_init=normal(w), bias_init=normal(b)) for w, b in pairs]"""


def standard_deviations(net: Network, x: Any) -> list[dict[str, Any]]:
    """For each affine map: its weight's site and shape, `weight_std` and `bias_std`."""
    net, values = require_network(net), as_inputs(x).values
    if isinstance(net, ModuleNetwork):
        scales = scales_of(net, values[:2])
        net, pairs = scales.net, [(w, next(iter(b), None)) for w, b in scales.paths]
    sites = {site.name: site for site in parameter_sites(net, values)}
    if not isinstance(net, ModuleNetwork):
        pairs = [(name, f"{name[:-2]}.b") for name in sites if name.endswith(".W")]
    return [
        {
            "site": weight,
            "shape": list(sites[weight].shape),
            "weight_std": math.sqrt(sites[weight].variance),
            "bias_std": math.sqrt(sites[bias].variance) if bias in sites else 0.0,
        }
        for weight, bias in pairs
    ]


def initialisers(net: Network, x: Any) -> str:
    """Python source: each affine map's standard deviations, and lines for PyTorch and Flax."""
    return as_code(net, standard_deviations(net, x))


def as_code(net: Network, rows: list[dict[str, Any]]) -> str:
    width = max(len(row["site"]) for row in rows)
    lines = [f"# {'site':{width}}  {'shape':>14}  weight std    bias std"]
    lines += [
        f"# {r['site']:{width}}  {' x '.join(map(str, r['shape'])):>14}  "
        f"{r['weight_std']:10.6g}  {r['bias_std']:10.6g}"
        for r in rows
    ]
    for key in ("weight_std", "bias_std"):
        listed = f"{key}s = [{', '.join(format(row[key], '.6g') for row in rows)}]"
        lines += textwrap.wrap(listed, 100, subsequent_indent="    ", break_on_hyphens=False)
    if residual := next(descendants(net.root, Residual), None):
        branch = float(np.ravel(residual.branch)[0])
        lines.append(f"branch = {branch:.6g}  # in each residual connection: s + branch * body(s)")
    return "\n".join([*lines, "", _CODE])
