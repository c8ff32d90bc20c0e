"""What a start with no fault may still lack: speed, or enough evidence."""

from collections.abc import Iterator

import numpy as np

from induced import Finding, Profile
from induced_plugins.checks import outputs, parameters, scale, units
from induced_plugins.checks.along import routes
from induced_plugins.checks.common import at_signal, check, number

UNSEEN_SHARE = 0.5
EFFECTIVE_DRAWS = 20
# A step does as much to tell inputs apart as there is angle left between them, so with a tenth
# of it training takes an order of magnitude longer. A shallower network both takes larger steps
# and has fewer layers to undo, so its limit falls as the square of its depth.
SLOW_SQUEEZE, SLOW_DEPTH = 0.1, 50
_CHAIN = 12  # fewer layers in a row gain nothing from another kind of start
MEMORY = 1e-4  # as for gradients through the depth

_FAULTS = (
    parameters.uninitialised,
    parameters.not_finite,
    parameters.no_gradient,
    parameters.symmetric,
    scale.input_scale,
    scale.variance,
    scale.ordered,
    scale.gradients,
    outputs.no_targets,
    outputs.saturated,
    outputs.overconfident,
    units.too_narrow,
    units.dead,
)


@check(unless=_FAULTS)
def unseen(profile: Profile) -> Iterator[Finding]:
    if profile.unseen_share > UNSEEN_SHARE:
        message = (
            f"No fault was found, but {profile.unseen_share:.0%} of the model could not be "
            "observed, so it is not called ok."
        )
        table = profile.parameters
        paths = table.index[table["learning"].isin(("not reached", "other output"))]
        where = next(iter([*paths, *table.index]), "")
        yield Finding("unseen", message, 1, profile.unseen_share, profile.advice.expose(), where)


@check(unless=_FAULTS)
def slow(profile: Profile) -> Iterator[Finding]:
    fix = profile.advice.restart()
    for route in routes(profile):
        # Not the distance, which also holds the difference of the inputs' norms.
        squeeze, kinds = route.squeeze("log_angle"), route["kind"]
        depth = (kinds == "map").sum()
        limit = np.log(SLOW_SQUEEZE * min(1, depth / SLOW_DEPTH) ** 2)
        if depth >= _CHAIN and "sum" not in kinds and squeeze[-1] < limit:
            message = (
                "It will train, but slowly: different inputs end nearly parallel. Through "
                f"{depth} layers, the gap between their correlation and 1 is multiplied by "
                f"{number(squeeze[-1])}."
            )
            at = route.positions[(squeeze < limit).argmax()]
            yield at_signal(profile, at, "slow", message, np.exp(squeeze[-1]), fix)
            return
    memory = profile.columns["log_memory"]
    if len(found := np.flatnonzero(memory < np.log(MEMORY))):
        message = (
            "It forgets the early steps of a sequence, so it will be slow to learn from them: the "
            f"squared gradient at the first step is {number(memory[found[0]])} times that at "
            "the last."
        )
        yield at_signal(profile, found[0], "slow", message, np.exp(memory[found[0]]), fix)


@check()
def unreliable(profile: Profile) -> Iterator[Finding]:
    effective = profile.draws * np.exp(-(profile.columns["fluctuation"] ** 2))
    if profile.averages_draws and (few := effective < EFFECTIVE_DRAWS).any():
        message = (
            f"The {profile.draws:,} draws differ so much in size that a few rare ones decide their "
            "mean. Figures that come from draws may be far too small."
        )
        fix = profile.advice.draw_more(10 * profile.draws)
        yield at_signal(profile, int(few.argmax()), "unreliable", message, effective.min(), fix)
