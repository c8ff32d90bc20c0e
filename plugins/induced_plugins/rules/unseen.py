"""A model too little of which was observed to call it ok."""

from collections.abc import Iterator

from induced import Finding, Profile, Rule
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.wording import (
    FAULTS,
)

EXPLANATION = """
Nothing was found, but more than half of the model could not be observed, or a plugin's rule failed.
To call it ok would be a guess. It is only a risk if this batch simply does not use that part, as
text alone does not use an image tower.

The usual causes are TorchScript or `torch.vmap`, a batch that reaches little of the model, a signal
that passes through a Python list, and a NumPyro model that reads x with NumPy and names no layers.
Pass the plain module or a fuller batch, or name the part to judge with `only`.

Ignore it once you have checked the other part on its own.
"""

UNSEEN_SHARE = 0.5  # a verdict should be about most of the model


def find(profile: Profile) -> Iterator[Finding]:
    if profile.unseen_share > UNSEEN_SHARE and profile.input_lost_at is None:
        is_idle = profile.unseen_share_in_use <= UNSEEN_SHARE
        message = f"No fault was found, but {profile.unseen_share:.0%} of the model " + (
            "is not used on this batch."
            if is_idle
            else "could not be observed, so it is not called ok."
        )
        table = profile.parameters
        paths = table.index[table["learning"].isin(("not reached", "other output"))]
        where = next(iter([*paths, *table.index]), "")
        fix, severity = profile.advice.expose(), "risk" if is_idle else "fault"
        yield Finding("unseen", message, 1, profile.unseen_share, fix, where, severity)


RULE = Rule(find, unless=FAULTS, symptoms=(symptoms.IN_DOUBT,), explanation=EXPLANATION)
