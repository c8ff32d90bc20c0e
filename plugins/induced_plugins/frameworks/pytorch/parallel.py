"""Models that are spread over several processes or devices."""

import functools
import sys

from torch import nn

from induced import InducedError

_WRAPPERS = nn.parallel.DistributedDataParallel, nn.DataParallel


def unwrapped(model: nn.Module) -> nn.Module:
    """The module whose `forward` names the arguments."""
    inner = model.module if isinstance(model, _WRAPPERS) else getattr(model, "_orig_mod", None)
    return model if inner is None else unwrapped(inner)


def keep_to_this_process(borrowed: nn.Module) -> None:
    """The other ranks may not be running it, and one that waited for them would hang."""
    for module in borrowed.modules():
        if isinstance(module, _WRAPPERS):
            vars(module)["forward"] = module.module.__call__
        elif isinstance(module, nn.SyncBatchNorm):
            local = nn.modules.batchnorm._BatchNorm.forward
            vars(module)["forward"] = functools.partial(local, module)


def require_whole(model: nn.Module) -> None:
    """A library that has not been imported has made no shards."""
    sharding = sys.modules.get("torch.distributed.fsdp")
    tensors = sys.modules.get("torch.distributed.tensor")
    wrappers = (sharding.FullyShardedDataParallel, sharding.FSDPModule) if sharding else ()
    if any(isinstance(module, wrappers) for module in model.modules()) or (
        tensors and any(isinstance(p, tensors.DTensor) for p in model.parameters())
    ):
        raise InducedError(
            "The model is sharded, as by FSDP, so this process holds only a part of each weight. "
            "Call induced on the whole model, before you shard it."
        )


def require_one_replica(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, _WRAPPERS[0]) and module.process_group.size() > 1:
            raise InducedError(
                "The model is wrapped in DistributedDataParallel. Each rank would mend it from its "
                "own batch, and the ranks would then differ for good. Tune the model before you "
                "wrap it: the wrapper then gives every rank the weights of rank 0."
            )
