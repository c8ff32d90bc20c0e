"""Running every plugin's checks on a profile."""

from induced.findings.finding import Finding
from induced.graph.calling import in_one_line
from induced.measure.profile import Profile
from induced.registry.loading import catalogue


def run_checks(profile: Profile) -> tuple[Finding, ...]:
    known, findings = catalogue(), []
    for name in dict.fromkeys(
        name for plugin in known.plugins for name in plugin.offers.get("check", {})
    ):
        check = known.find("check", name)
        try:
            found = list(check(profile) or ())
            if not all(isinstance(finding, Finding) for finding in found):
                raise TypeError("it must return induced.Finding objects")
        except Exception as error:
            # The others still say what they found, but nothing is ok that was not checked.
            message = (
                f"The check {name} failed, so what it looks for was not seen. {in_one_line(error)}"
            )
            found = [Finding("unseen", message, 1, 1.0, f"# mend or remove the check {name}")]
        findings += found
    return tuple(findings)
