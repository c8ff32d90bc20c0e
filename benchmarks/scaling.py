"""Does the small model's best rate suit the large one? `python benchmarks/scaling.py [NAME ...]`.

The training is plain PyTorch. A loss is held out, and is the mean and the range of three seeds.
"""

import functools
import math
import statistics
import sys

import torch
from _ladders import LADDERS, deep_transformer, loss, tower

import induced

SEEDS = 1, 2, 3


def textbook(ladder, rate):
    """The maximal update rule for width, and branches of depth^-1/2 for depth."""
    is_adam = ladder.optimizer.func is not torch.optim.SGD

    def by_width(path, tensor, small, is_tied, m):
        """The factors on the starting value and on the rate."""
        wider = [now != then for now, then in zip(tensor.shape, small.shape)]
        if is_tied and path.startswith("norm."):  # it carries the factor of a tied head
            return 1 / m, 1 / m
        is_table = path.startswith(("tokens", "positions"))
        if tensor.ndim == 1 or is_table or not wider[1]:
            spread, rates = 1.0, (1.0, m ** any(wider))
        else:
            spread, rates = (m**-0.5, (1 / m, 1.0)) if wider[0] else (1 / m, (1 / m, 1 / m))
        is_drawn = tensor.numel() > 1 and tensor.std() > 0
        return spread * (small.std() / tensor.std()).item() if is_drawn else 1.0, rates[not is_adam]

    def by_depth(path, m):
        if not path.startswith("blocks"):
            return 1.0, 1.0
        ends_branch = path.split(".")[-2] in ("2", "out") and path.count(".") > 2
        return (m**-0.5, 1 / m) if ends_branch else (1.0, m**-0.5)

    def build(size):
        model, m, groups = ladder.model(size), size / ladder.sizes[0], []
        small = dict(ladder.model(ladder.sizes[0]).named_parameters())
        is_tied = hasattr(model, "tokens") and model.head.weight is model.tokens.weight
        for path, tensor in model.named_parameters():
            if ladder.model in (tower, deep_transformer):
                spread, factor = by_depth(path, m)
            else:
                spread, factor = by_width(path, tensor, small[path], is_tied, m)
            tensor.data *= spread
            groups.append({"params": [tensor], "lr": rate * factor})
        return model, ladder.optimizer(groups, rate)

    return build


def best_power(score, near):
    """Of 2. The sweep goes on until the best has two worse ones on either side."""
    tried = {near: score(near)}
    while True:
        best = min(tried, key=lambda power: (tried[power], power))
        if not (left := set(range(best - 2, best + 3)) - tried.keys()):
            return best
        tried[max(left)] = score(max(left))


def shown(losses):
    if math.inf in losses:
        return f"{losses.count(math.inf)} of {len(losses)} diverge"
    return f"{statistics.mean(losses):.3g} ± {(max(losses) - min(losses)) / 2:.1g}"


def compare(name):
    """Returns the share of the gap from reuse to the sweep that ours closes, if there is one."""
    ladder, mean = LADDERS[name], statistics.mean
    small, large = ladder.sizes[0], ladder.large

    @functools.cache
    def plain(size, power, seed):
        return ladder.train(ladder.builder(2.0**power), size, seed)

    tuned = best_power(lambda power: mean(plain(small, power, s) for s in SEEDS), ladder.near)
    swept = best_power(lambda power: plain(large, power, SEEDS[0]), tuned - 1)
    found = induced.scaling(
        ladder.builder(2.0**tuned), ladder.batches(), sizes=ladder.sizes, loss=loss
    )
    reuse, sweep = ([plain(large, power, seed) for seed in SEEDS] for power in (tuned, swept))
    book, ours = (
        [ladder.train(build, large, seed) for seed in SEEDS]
        for build in (textbook(ladder, 2.0**tuned), found.at)
    )
    has_gap = max(sweep) < min(reuse) and mean(reuse) < math.inf
    left = max(mean(ours) - mean(sweep), 0)
    closed = 1 - left / (mean(reuse) - mean(sweep)) if has_gap else None
    print(
        f"| {name} | {small} to {ladder.sizes[-1]}, {large} | 2^{tuned}, 2^{swept} "
        f"| {' | '.join(map(shown, (reuse, book, ours, sweep)))} "
        f"| {'' if closed is None else format(closed, '.0%')} |",
        flush=True,
    )
    return closed


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    print(
        "| task | sizes: measured, trained | best rate: small, large | reuse | textbook | ours "
        "| sweep | gap closed |\n" + "|---" * 8 + "|"
    )
    shares = [share for name in sys.argv[1:] or LADDERS if (share := compare(name)) is not None]
    print(
        f"\nOf {len(shares)} gaps, ours closes {sum(shares) / max(len(shares), 1):.0%} on average."
    )
