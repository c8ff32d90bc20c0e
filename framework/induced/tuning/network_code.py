"""A network's scales as a table, and as code for PyTorch and Flax."""

import itertools
import math
import textwrap
from typing import Any

import numpy as np

from induced.core.errors import InducedError
from induced.measure.variances import affine_maps
from induced.model.inputs import as_inputs
from induced.model.layers import Residual
from induced.model.network import Network, require_network
from induced.model.node import descendants
from induced.model.prior import Prior

_TORCH = """\
# PyTorch. `model` must define its affine maps in the order above.
import torch
from torch import nn
maps = []
for path, module in model.named_modules():
    own = dict(module.named_parameters(recurse=False))
    for name, weight in own.items():
        if "weight" in name and weight.ndim > 1 and "Norm" not in type(module).__name__:
            parts = 3 if name == "in_proj_weight" else 1  # query, key and value
            bias = own.get(name.replace("weight", "bias"))
            weight = weight.detach().T if isinstance(module, nn.Embedding) else weight.detach()
            biases = [None] * parts if bias is None else bias.detach().chunk(parts)
            maps += zip([f"{{path}}.{{name}}"] * parts, weight.chunk(parts), biases)
found = [(len(weight), weight[0].numel()) for _, weight, _ in maps]
if found != shapes:
    listed = ", ".join(f"{{path}} {{shape}}" for (path, *_), shape in zip(maps, found))
    raise ValueError(f"Nothing was changed: the maps above do not match the model's: {{listed}}")
for i, (_, weight, bias) in enumerate(maps):
    {draw}
    if bias is not None:
        {bias}"""
_TORCH_BIAS = {False: "nn.init.normal_(bias, std=bias_stds[i])", True: "bias.fill_(bias_stds[i])"}
_TORCH_GAUSSIAN = "nn.init.normal_(weight, std=weight_stds[i])"
_TORCH_OTHER = """\
rng = np.random.default_rng(torch.randint(2**31, ()).item())
    drawn = torch.as_tensor(weight_stds[i] * laws[i](rng, *shapes[i]))
    weight.copy_(drawn.reshape(len(weight), *weight.shape[2:], -1).movedim(-1, 1))"""

_FLAX = """\
# Flax. Affine map i takes these as keywords: nnx.Linear(n_in, n_out, rngs=rngs, **inits[i])
import jax
normal = jax.nn.initializers.normal
{kernel}
inits = [dict(kernel_init=kernel_init(i), bias_init={bias}(b)) for i, b in enumerate(bias_stds)]"""
_FLAX_BIAS = {False: "normal", True: "jax.nn.initializers.constant"}
_FLAX_GAUSSIAN = """\
def kernel_init(i):
    return normal(weight_stds[i])"""
_FLAX_OTHER = """\
def kernel_init(i):
    def draw(seed):
        drawn = weight_stds[i] * laws[i](np.random.default_rng(int(seed)), *shapes[i])
        return drawn.T.astype(np.float32)
    def init(key, shape, dtype=float):
        result, seed = jax.ShapeDtypeStruct(shapes[i][::-1], np.float32), jax.random.bits(key)
        drawn = jax.pure_callback(draw, result, seed, vmap_method="sequential")
        return drawn.reshape(shape).astype(dtype)
    return init"""


def standard_deviations(net: Network, x: Any) -> list[dict[str, Any]]:
    """For each affine map: its weight's site and shape, `weight_std` and `bias_std`."""
    return [
        {
            "site": weight.name,
            "shape": list(weight.shape),
            "weight_std": math.sqrt(weight.variance),
            "bias_std": math.sqrt(bias.variance) if bias else 0.0,
        }
        for weight, bias in affine_maps(require_network(net), as_inputs(x).values)
    ]


def network_code(net: Network, x: Any) -> str:
    """Three blocks, with an empty line between them: the numbers, PyTorch's lines and Flax's."""
    rows = standard_deviations(net, x)
    width = max((len(row["site"]) for row in rows), default=4)
    lines = [f"# {'site':{width}}  {'shape':>14}  weight std    bias std"]
    lines += [
        f"# {r['site']:{width}}  {' x '.join(map(str, r['shape'])):>14}  "
        f"{r['weight_std']:10.6g}  {r['bias_std']:10.6g}"
        for r in rows
    ]
    columns = {key: [format(row[key], ".6g") for row in rows] for key in ("weight_std", "bias_std")}
    for key, entries in (
        columns | {"shape": [f"({','.join(map(str, r['shape']))})" for r in rows]}
    ).items():
        listed = f"{key}s = [{', '.join(entries)}]"
        lines += textwrap.wrap(listed, 100, subsequent_indent="    ", break_on_hyphens=False)
    if residual := next(descendants(net.root, Residual), None):
        skip, branch = (float(np.ravel(value)[0]) for value in (residual.skip, residual.branch))
        lines.append("# Each residual connection must be skip * s + branch * body(s).")
        lines += [f"skip = {skip:.6g}", f"branch = {branch:.6g}"]
    priors = [weight.prior for weight, _ in affine_maps(net, as_inputs(x).values) if weight.prior]
    laws, is_shifted = _laws(priors), any(prior.unit_bias(1) is not None for prior in priors)
    torch = _TORCH.format(
        draw=_TORCH_OTHER if laws else _TORCH_GAUSSIAN, bias=_TORCH_BIAS[is_shifted]
    )
    flax = _FLAX.format(kernel=_FLAX_OTHER if laws else _FLAX_GAUSSIAN, bias=_FLAX_BIAS[is_shifted])
    return "\n\n".join(["\n".join(lines + laws), torch, flax])


def _laws(priors: list[Prior]) -> list[str]:
    """Lines that define `laws`, or none for Gaussian weights."""
    if all(prior.is_gaussian for prior in priors):
        return []
    gaussian = "return rng.normal(size=(width, fan_in))"
    bodies = [gaussian if prior.is_gaussian else prior.unit_code() for prior in priors]
    if None in bodies:
        raise InducedError(
            f"The prior {type(priors[bodies.index(None)]).__name__} has no code of its own, so no "
            "printed lines can draw from it. Give it a method unit_code, or copy the weights that "
            "net.init(seed, x) draws, or choose another prior."
        )
    lines = ["# Each map's law, for entries of variance 1.", "import numpy as np", "laws = []"]
    for body, run in itertools.groupby(bodies):
        lines += ["def law(rng, width, fan_in):", textwrap.indent(str(body), "    ")]
        lines += [f"laws += {len(list(run))} * [law]"]
    return lines
