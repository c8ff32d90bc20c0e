"""`induced tune`."""

from argparse import Namespace

from induced.cli.common import Outcome, load_data, make_network
from induced.cli.models import load_model
from induced.core.checks import checked_seed
from induced.measure.examination import Examination
from induced.measure.networks import network_in_words
from induced.model.network import Network
from induced.sampling.tree import describe
from induced.tuning.initialisers import initialisers, remedies_as_code
from induced.tuning.modules import with_remedies
from induced.tuning.network_code import standard_deviations
from induced.tuning.networks import tune_network
from induced.tuning.tune import is_built, mend_module
from induced.verdict.diagnose import diagnose


def run(arguments: Namespace) -> Outcome:
    seed, prior = checked_seed(arguments.seed), "auto" if arguments.prior == "auto" else None
    if arguments.model is None:
        net = make_network(Namespace(**vars(arguments) | {"prior": None}) if prior else arguments)
        data = load_data(arguments)
        return _network(
            net, Examination(data.x, only=arguments.only, seed=seed), prior, data.document
        )
    loaded = load_model(arguments, seed)
    asked = Examination(loaded.x, loaded.y, arguments.likelihood, arguments.only, seed=seed)
    return (_network if is_built(loaded.model) else _module)(
        loaded.model, asked, prior, loaded.document
    )


def _network(net: Network, asked: Examination, prior: str | None, data: object) -> Outcome:
    tuned = tune_network(net, asked, prior)
    diagnosis, code = diagnose(tuned, asked.x, seed=asked.seed), initialisers(tuned, asked.x)
    document = {
        "architecture": tuned.architecture,
        "options": describe(tuned.options),
        "layers": standard_deviations(tuned, asked.x),
        "code": code,
        "diagnosis": diagnosis.to_dict(),
        "data": data,
    }
    return Outcome(f"Tuned {network_in_words(tuned)}\n{diagnosis!r}\n\n{code}", document)


def _module(model: object, asked: Examination, prior: str | None, data: object) -> Outcome:
    tuned = mend_module(model, asked, prior)
    if isinstance(model, Network):
        model = with_remedies(model, tuned.remedies, asked)
    code = remedies_as_code(model, asked, tuned.remedies)
    changes = [f"  {r.path}: {r.in_words}, because {r.reason}." for r in tuned.remedies]
    parts = [f"Before\n{tuned.before!r}", "Nothing was changed."]
    if changes:
        parts[1:] = (
            "\n".join(["Changes", *changes]),
            f"After\n{tuned.after!r}",
            f"# The same as code, for your `model`:\n{code}",
        )
    document = {
        "before": tuned.before.to_dict(),
        "changes": [
            {k: v for k, v in r._asdict().items() if k not in ("layout", "group")}
            for r in tuned.remedies
        ],
        "diagnosis": tuned.after.to_dict(),
        "code": code,
        "data": data,
    }
    return Outcome("\n\n".join(parts), document)
