"""The checks that ship with `induced`. Each reads a profile, and knows no library or model.

They are listed with causes before consequences, which is the order of a verdict's findings.
"""

from induced_plugins.checks import outputs, parameters, reach, scale, units

CHECKS = {
    "uninitialised": parameters.uninitialised,
    "no_targets": outputs.no_targets,
    "not_finite": parameters.not_finite,
    "no_gradient": parameters.no_gradient,
    "symmetric": parameters.symmetric,
    "input_scale": scale.input_scale,
    "variance": scale.variance,
    "ordered": scale.ordered,
    "gradients": scale.gradients,
    "saturated": outputs.saturated,
    "overconfident": outputs.overconfident,
    "too_narrow": units.too_narrow,
    "dead": units.dead,
    "unseen": reach.unseen,
    "slow": reach.slow,
    "unreliable": reach.unreliable,
}
