"""A parameter that a factory never gives values."""

from collections.abc import Iterator

from induced import Finding, Profile, Rule, Trial
from induced_plugins.rules.shared import symptoms
from induced_plugins.rules.shared.redrawing import anew, drawn_anew
from induced_plugins.rules.shared.wording import (
    and_others,
    at_parameter,
    in_order,
)

EXPLANATION = """
A PyTorch factory leaves a parameter as the memory was found. Such values differ from run to run,
and are sometimes huge.

The usual cause is `nn.Parameter(torch.empty(...))` with no initialiser after it. `tune` draws the
parameter at the scale that it has in other blocks.

Ignore it if you load a checkpoint into the model, and diagnose the loaded model instead.
"""


def find(profile: Profile) -> Iterator[Finding]:
    table = profile.parameters
    if paths := in_order(profile, table["uninitialised"]):
        count, fix = table.at[paths[0], "not_finite"], profile.advice.tune()
        message = (
            f"{paths[0]} is never given values: {count:,} of its entries hold whatever was in the "
            f"memory, as after torch.empty.{and_others(len(paths), 'parameter')}"
        )
        yield at_parameter(profile, paths[0], "uninitialised", message, count, fix)


def remedies(trial: Trial, finding: Finding) -> Iterator[Trial]:
    paths = (path for path, row in trial.parameters.items() if row.uninitialised)
    yield drawn_anew(trial, [anew(trial, path, "it was uninitialised") for path in paths])


RULE = Rule(
    find,
    needs=("uninitialised",),
    symptoms=(symptoms.NAN, symptoms.BY_SEED),
    explanation=EXPLANATION,
    remedies=remedies,
)
