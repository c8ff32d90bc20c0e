"""Faults of the parameters themselves. Whatever else goes wrong follows from these."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from induced import Finding, Profile
from induced_plugins.checks.common import and_others, at_signal, check, name_of

COPIES = 0.5  # the layer is then at most half as wide as it looks

_CANNOT_LEARN = {
    "cut off": (
        "No gradient reaches {path}, so it will never learn. Between it and the output the signal "
        "is detached, rounded, multiplied by 0 or thrown away.",
        "# remove the detach, stop_gradient or no_grad after it; or freeze it, if that is meant",
    ),
    "never used": (
        "The model never uses {path}, so it will never learn.",
        "# call that layer in the forward pass, or remove it",
    ),
    "unregistered": (
        "The model uses {path}, but does not list it among its parameters, so an optimiser will "
        "never change it.",
        "# hold it in a ModuleList, a ModuleDict or a Parameter, not in a plain list or tensor",
    ),
}


def _has_no_values(profile: Profile) -> bool:
    return not profile.has_values


def _in_order(profile: Profile, chosen: Any) -> list[str]:
    """The paths of the chosen parameters, in the order in which the signal meets them."""
    table = profile.parameters
    places = np.flatnonzero(chosen)
    return list(table.index[places[np.argsort(table["layer"].to_numpy()[places], kind="stable")]])


def _at_parameter(
    profile: Profile, path: str, code: str, message: str, value: Any, fix: str
) -> Finding:
    return Finding(
        code, message, int(profile.parameters.at[path, "layer"]), float(value), fix, path
    )


@check(unless=[_has_no_values])
def uninitialised(profile: Profile) -> Iterator[Finding]:
    if paths := _in_order(profile, profile.parameters["uninitialised"].to_numpy()):
        count = profile.parameters.at[paths[0], "not_finite"]
        message = (
            f"{paths[0]} is never given values: {count:,} of its entries hold whatever was in the "
            f"memory, as after torch.empty.{and_others(len(paths), 'parameter')}"
        )
        yield _at_parameter(
            profile, paths[0], "uninitialised", message, count, profile.advice.tune()
        )


@check(unless=[_has_no_values])
def _parameters_not_finite(profile: Profile) -> Iterator[Finding]:
    table = profile.parameters
    if paths := _in_order(
        profile, (table["not_finite"].to_numpy() > 0) & ~table["uninitialised"].to_numpy()
    ):
        count = table.at[paths[0], "not_finite"]
        message = (
            f"{paths[0]} holds NaN or infinity in {count:,} of its entries."
            f"{and_others(len(paths), 'parameter')}"
        )
        yield _at_parameter(profile, paths[0], "not_finite", message, count, profile.advice.tune())


def has_broken_values(profile: Profile) -> bool:
    return bool(uninitialised(profile) or _parameters_not_finite(profile))


@check(unless=[_has_no_values])
def not_finite(profile: Profile) -> Iterator[Finding]:
    if has_broken_values(profile):
        yield from _parameters_not_finite(profile)
        return
    columns = profile.columns
    if len(bad := np.flatnonzero(~columns["is_finite"].astype(bool))):
        message = (
            f"The signal first holds NaN or infinity at {name_of(profile, bad[0])}, "
            "though every parameter is finite."
        )
        fix = "# look just before it for an overflow, a division by 0, or a log or root of x <= 0"
        yield at_signal(profile, bad[0], "not_finite", message, np.nan, fix)
        return
    if (loss := profile.loss) and loss.has_targets and not np.isfinite(loss.first):
        message = f"The outputs are finite, but the first loss is {loss.first}."
        fix = "# look in the loss for a log of 0, a mean over nothing, or a target that is masked"
        yield Finding("not_finite", message, int(columns["layer"].max(initial=1)), np.nan, fix)
        return
    fix = "# look there for a root, a norm or a division at 0, or a `where` over such a value"
    message = (
        "The outputs are finite, but on the way back the gradient turns NaN or infinite at {}."
    )
    if len(bad := np.flatnonzero(~columns["gradient_is_finite"].astype(bool))):
        yield at_signal(
            profile, bad[-1], "not_finite", message.format(name_of(profile, bad[-1])), np.nan, fix
        )
        return
    table = profile.parameters
    is_measured = table["learning"].to_numpy() == "now"
    if paths := _in_order(profile, is_measured & ~np.isfinite(table["gradient"].to_numpy())):
        yield _at_parameter(
            profile, paths[-1], "not_finite", message.format(paths[-1]), np.nan, fix
        )


@check(unless=[_has_no_values, has_broken_values])
def no_gradient(profile: Profile) -> Iterator[Finding]:
    table = profile.parameters
    learning, judged = table["learning"].to_numpy(), table["judged"].to_numpy()
    if judged.any() and not table["trainable"].to_numpy()[judged].any():
        path, fix = _in_order(profile, judged)[0], "# unfreeze what is meant to learn"
        message = f"All {judged.sum():,} parameters are frozen, so nothing can learn."
        yield _at_parameter(profile, path, "no_gradient", message, judged.sum(), fix)
    if (stuck := learning == "zero factors").any():
        is_zero = (table["std"].to_numpy() == 0) & (table["mean"].to_numpy() == 0)
        is_zero &= ~np.isin(table["role"].to_numpy(), ("bias", "shift"))
        zeros = _in_order(profile, is_zero & stuck) or _in_order(profile, is_zero)
        message = (
            f"{zeros[0]} is all zeros, and its gradient stays 0 because another factor of the same "
            "product is 0 too. No step of training moves it."
            if stuck[table.index.get_loc(zeros[0])]
            else f"{zeros[0]} is all zeros and cannot learn, so it blocks the gradient for good."
        )
        message += f" In all, {stuck.sum():,} parameters cannot learn." * bool(stuck.sum() > 1)
        yield _at_parameter(
            profile, zeros[0], "no_gradient", message, stuck.sum(), profile.advice.tune()
        )
    for status, (message, fix) in _CANNOT_LEARN.items():
        if paths := _in_order(profile, learning == status):
            # The last one lies next to the cut. A weight says more than its bias.
            weights = [path for path in paths if len(table.at[path, "shape"]) > 1] or paths
            path = weights[-1 if status == "cut off" else 0]
            message = message.format(path=path) + and_others(len(paths), "parameter")
            yield _at_parameter(profile, path, "no_gradient", message, len(paths), fix)


@check(unless=[_has_no_values, has_broken_values])
def symmetric(profile: Profile) -> Iterator[Finding]:
    columns, table = profile.columns, profile.parameters
    shares = columns["copies"].copy()
    # Constant weights may lose the signal altogether, and with it the gradient that would tell.
    for at in np.flatnonzero(columns["kind"] == "map") if (columns["dead"] == 1).any() else ():
        weight = table.loc[columns["weights"][at][0]]
        if weight["std"] == 0 != weight["mean"]:
            shares[at] = 1 - 1 / columns["neurons"][at]
    found = [
        at
        for at in np.flatnonzero((shares >= COPIES) & columns["is_judged"])
        if table.at[columns["weights"][at][0], "trainable"]
    ]
    if found:
        share, neurons = shares[found[0]], columns["neurons"][found[0]]
        message = (
            f"Of the {neurons:,} neurons of {name_of(profile, found[0])}, "
            f"{round(share * neurons):,} are copies of another and get the same gradient, so "
            f"training will not tell them apart.{and_others(len(found), 'layer')}"
        )
        yield at_signal(profile, found[0], "symmetric", message, share, profile.advice.tune())
