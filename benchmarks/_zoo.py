"""Stock architectures of transformers, timm and torchvision, as their authors initialise them.

Nothing is downloaded. Image models have their published sizes. Those of transformers are shrunk.
"""

import copy
import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import timm
import torch
import torchvision
import transformers
from transformers.models.auto import modeling_auto

ROWS, LENGTH, VOCABULARY, PIXELS = 4, 32, 512, 128
MOST_PARAMETERS, MOST_PIXELS = 140e6, 384

_SIZES = {
    128: "hidden_size d_model n_embd dim embed_dim embedding_size emb_dim word_embed_proj_dim",
    256: "intermediate_size d_ff ffn_dim n_inner d_inner hidden_dim encoder_ffn_dim "
    "decoder_ffn_dim ffn_hidden_size dff intermediate_size_mlp",
    64: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "kv_lora_rank q_lora_rank expert_ffn_hidden_size",
    32: "head_dim d_kv d_head kv_channels",
    16: "rotary_dim",
    4: "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers "
    "num_decoder_layers num_attention_heads n_head n_heads num_heads num_key_value_heads "
    "encoder_attention_heads decoder_attention_heads num_experts num_local_experts "
    "n_routed_experts moe_num_experts",
    2: "num_experts_per_tok moe_k",
    1: "n_group topk_group first_k_dense_replace bos_token_id decoder_start_token_id",
    0: "pad_token_id eos_token_id",
    VOCABULARY: "vocab_size",
}
_START = {"decoder_start_token_id": 1}
_TASKS = ("SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM", "CAUSAL_LM", "IMAGE_CLASSIFICATION")


class Stock(NamedTuple):
    library: str
    name: str
    make: Callable  # gives (model, x, y)

    @property
    def family(self):
        """The first word of its name, so that versions, sizes and libraries stay together."""
        return re.match("[a-z]+", self.name.removeprefix("tf_").removeprefix("legacy_"))[0]

    def build(self):
        torch.manual_seed(0)
        return self.make()


def _images(size, classes, channels=3):
    return torch.randn(ROWS, channels, size, size), torch.randint(classes, (ROWS,))


def _size(build):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in build().parameters())


def _from_timm(name):
    settings = timm.get_pretrained_cfg(name)
    size = settings.input_size[1]
    size = size if settings.fixed_input_size or name.endswith(str(size)) else min(size, 160)
    model = timm.create_model(name) if size <= MOST_PIXELS else None
    if (
        model is None
        or sum(parameter.numel() for parameter in model.parameters()) > MOST_PARAMETERS
    ):
        raise MemoryError("it is too large")
    return model, *_images(size, model.num_classes or 10)


def _timm():
    """Of each of its source files, the model whose name suggests the least size."""
    hints = "atto femto pico zepto nano xxs xxt tiny _ti _t0 _t_ b0 s0 m0 l0 f0 _xs small _s 18 26"
    rank = lambda name: [hint not in name for hint in hints.split()]  # noqa: E731
    for module in timm.list_modules():
        names = timm.list_models(module=module, pretrained=True, include_tags=False)
        if names := sorted(dict.fromkeys(name.split(".")[0] for name in names), key=rank):
            yield Stock("timm", names[0], functools.partial(_from_timm, names[0]))


def _from_torchvision(name):
    options = {"init_weights": True} if name in ("googlenet", "inception_v3") else {}
    size = 299 if name == "inception_v3" else 224 if "vit" in name or "alex" in name else PIXELS
    return torchvision.models.get_model(name, **options), *_images(size, 1000)


def _torchvision():
    names = (
        "alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet "
        "inception_v3 maxvit_t mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_x_400mf "
        "regnet_y_400mf resnet18 resnet50 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_0 "
        "squeezenet1_1 swin_t swin_v2_t vgg11 vgg11_bn vit_b_32 wide_resnet50_2"
    )
    for name in names.split():
        yield Stock("torchvision", name, functools.partial(_from_torchvision, name))


def _text(task):
    ids, others = torch.randint(4, VOCABULARY, (2, ROWS, LENGTH))
    real = torch.arange(LENGTH) < torch.tensor([3 * LENGTH // 4, *[LENGTH] * (ROWS - 1)])[:, None]
    x = {"input_ids": ids, "attention_mask": real.long()}
    if task == "MASKED_LM":
        hidden = real & (torch.rand(ids.shape) < 0.15)
        x |= {"input_ids": ids.masked_fill(hidden, 3), "labels": ids.masked_fill(~hidden, -100)}
    # Some causal models shift their labels and some do not. Without, the next token is scored.
    return x | {"labels": others} if task == "SEQ_TO_SEQ_CAUSAL_LM" else x


def _from_transformers(kind, task, class_name):
    make_config = transformers.CONFIG_MAPPING[kind]
    config = make_config()
    if task == "IMAGE_CLASSIFICATION":
        config.num_labels = 10
        size = getattr(config, "image_size", PIXELS)
        size = size if isinstance(size, int) else size[0]
        x, y = _images(size if size <= MOST_PIXELS else PIXELS, 10)
        x = {"pixel_values": x}
    else:
        own = {name for name, value in config.to_dict().items() if not isinstance(value, list)}
        sizes = {name: n for n, names in _SIZES.items() for name in names.split() if name in own}
        if "kv_lora_rank" in sizes:  # there the size of a head follows from others
            sizes.pop("head_dim", None)
        config = make_config(**sizes, **{} if "decoder_start_token_id" in sizes else _START)
        x, y = _text(task), None
    build = functools.partial(getattr(transformers, class_name), config)
    if _size(build) > MOST_PARAMETERS:
        raise MemoryError("it is too large")
    return build(), x, y


def _transformers():
    found = {}
    for task in _TASKS:
        for kind, name in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").items():
            name = name if isinstance(name, str) else name[0]
            found.setdefault(kind, functools.partial(_from_transformers, kind, task, name))
    return (Stock("transformers", kind, make) for kind, make in found.items())


def stock_models():
    return [*_torchvision(), *_timm(), *_transformers()]


def runs(model, x):
    """Whether the generic batch and the shrunk sizes suit it, which is settled without induced."""
    try:
        output = model(**x) if isinstance(x, dict) else model(x)
        if (loss := getattr(output, "loss", None)) is not None:
            loss.backward()
    except Exception:
        return False
    return True


def steps_to_learn(model, x, y):
    """Those that Adam takes on one batch to reach half the loss of a constant guess."""

    def loss_of(model):
        output = model(**x) if isinstance(x, dict) else model(x)
        logits = getattr(output, "logits", output)
        labels = y if y is not None else x.get("labels", x["input_ids"].roll(-1, 1))
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        return loss / math.log(logits.shape[-1])

    def steps_at(rate):
        twin, losses = copy.deepcopy(model).train(), []
        optimizer = torch.optim.Adam(twin.parameters(), rate)
        for step in range(1, 101):
            optimizer.zero_grad()
            (loss := loss_of(twin)).backward()
            optimizer.step()
            losses.append(loss.item())
            if step > 2 and sum(losses[-3:]) / 3 < 0.5:
                return step
        return math.inf

    return steps if (steps := steps_at(1e-3)) < math.inf else steps_at(1e-4)
