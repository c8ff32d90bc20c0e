"""The lines that draw a PyTorch model from a built network's prior."""

_LINES = """\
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
_BIAS = {False: "nn.init.normal_(bias, std=bias_stds[i])", True: "bias.fill_(bias_stds[i])"}
_GAUSSIAN = "nn.init.normal_(weight, std=weight_stds[i])"
_OTHER = """\
rng = np.random.default_rng(torch.randint(2**31, ()).item())
    drawn = torch.as_tensor(weight_stds[i] * laws[i](rng, *shapes[i]))
    weight.copy_(drawn.reshape(len(weight), *weight.shape[2:], -1).movedim(-1, 1))"""


def prior_code(has_laws: bool, has_constant_bias: bool) -> str:
    return _LINES.format(draw=_OTHER if has_laws else _GAUSSIAN, bias=_BIAS[has_constant_bias])
