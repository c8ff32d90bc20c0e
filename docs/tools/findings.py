"""The manual's page of findings, from the rules' own explanations."""

from induced_plugins.rules import RULES

_HEAD = """\
<!-- Made by `make pictures` from plugins/induced_plugins/rules. Edit the rules, not this page. -->

# Each finding

A finding has a `code`, a `message`, the path `where` the trouble starts, its place `layer` among
the layers, the measured `value`, a `fix` and a `severity`. Where one fault causes others, only the
cause is reported, so mending it may uncover the next.

| severity | means | `ok` | `tune` |
|---|---|---|---|
| `fault` | certain, or so far out that training fails there | false | mends it if a start can |
| `risk` | may slow or spoil training | stays true | mends it if a start can |
| `note` | worth knowing | stays true | leaves it |

*Variance* here is the mean square of a layer's output. It is followed along
[routes](diagnosis.md#routes), so a small residual branch is no fault.
"""


def page() -> str:
    entries = (
        f"\n## {code}\n\n**A {rule.severity}.** {rule.explanation.strip()}\n"
        for code, rule in RULES.items()
    )
    return _HEAD + "".join(entries)
