"""The manual's page of findings, from the rules' own explanations."""

from induced_plugins.rules import RULES
from induced_plugins.rules.shared import symptoms

_HEAD = """\
<!-- Made by `make pictures` from plugins/induced_plugins/rules. Edit the rules, not this page. -->

# Each finding

## By symptom

If your training goes wrong, run `induced.diagnose` with [your loader, loss and
optimiser](training.md). These are the findings that lead to each symptom, causes first.

| what you see | look for |
|---|---|
{by_symptom}

## How to read a finding

A finding has a `code`, a `message`, the path `where` the trouble starts, its place `layer` among
the layers, the measured `value`, a `fix` and a `severity`. Where one fault causes others, only the
cause is reported, so mending it may uncover the next.

| severity | means | `ok` | `tune` |
|---|---|---|---|
| `fault` | certain, or so far out that training fails there | false | mends it if a start can |
| `risk` | may slow or spoil training | stays true | mends it if a start can |
| `note` | worth knowing | stays true | leaves it |

*Variance* here is the mean square of a layer's output. It is followed along
[the way that the whole signal takes](method.md#routes), so a small residual branch is no fault.
"""


def page() -> str:
    entries = (
        f"\n## {code}\n\n**A {rule.severity}.** {rule.explanation.strip()}\n"
        for code, rule in RULES.items()
    )
    listed = (text for name, text in vars(symptoms).items() if name.isupper())
    return _HEAD.format(by_symptom="\n".join(map(_row, listed))) + "".join(entries)


def _row(symptom: str) -> str:
    links = (f"[{code}](#{code})" for code, rule in RULES.items() if symptom in rule.symptoms)
    return f"| {symptom} | {', '.join(links)} |"
