"""`induced tune`."""

from argparse import Namespace

from induced.cli.common import Outcome, load_data, make_network
from induced.diagnosis.diagnose import diagnose
from induced.report.words import network_in_words
from induced.sampling.tree import describe
from induced.tuning.initialisers import as_code, standard_deviations
from induced.tuning.tune import tune


def run(arguments: Namespace) -> Outcome:
    net, data = make_network(arguments), load_data(arguments)
    tuned = tune(net, data.x, arguments.seed)
    diagnosis = diagnose(tuned, data.x, seed=arguments.seed)
    layers = standard_deviations(tuned, data.x)
    code = as_code(tuned, layers)
    document = {
        "architecture": tuned.architecture,
        "options": describe(tuned.options),
        "layers": layers,
        "code": code,
        "diagnosis": diagnosis.to_dict(),
        "data": data.document,
    }
    return Outcome(f"Tuned {network_in_words(tuned)}\n{diagnosis!r}\n\n{code}", document)
