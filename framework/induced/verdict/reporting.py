"""Hands a diagnosis to the report."""

from collections.abc import Sequence

from induced.measure.networks import NetworkSubject
from induced.report import page
from induced.report.evidence import Evidence, gather
from induced.report.target import TargetCheck
from induced.report.words import rows_in_words
from induced.verdict.diagnosis import Diagnosis


def evidence_of(diagnosis: Diagnosis) -> Evidence | None:
    """What only a JAX network has: its output's law, by draws and by theory."""
    if diagnosis.measurements is None:
        return None
    subject = diagnosis.subject
    return gather(
        subject.net if isinstance(subject, NetworkSubject) else diagnosis.net,
        diagnosis.measurements,
    )


def page_of(
    diagnosis: Diagnosis,
    evidence: Evidence | None = None,
    *,
    data: Sequence[str] = (),
    command: str | None = None,
    target: TargetCheck | None = None,
) -> str:
    """`data` are sentences on where x came from."""
    evidence = evidence or evidence_of(diagnosis)
    drawn = [rows_in_words(evidence.survey, diagnosis.shape[0])] if evidence else []
    heading = page.Heading(diagnosis.verdict, diagnosis.ok, diagnosis.subject.description)
    sentences = [*data, *drawn, diagnosis.method_in_words]
    command = command or _in_python(diagnosis)
    return page.render(
        heading, diagnosis.findings, diagnosis.profile, sentences, command, evidence, target
    )


def _in_python(diagnosis: Diagnosis) -> str:
    asked, profile = diagnosis.examination, diagnosis.profile
    options = {
        "draws": None if diagnosis.method == "values" else profile.draws,
        "seed": asked.seed,
        "rows": asked.rows if profile.has_values else profile.rows,
    }
    listed = "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
    call = f"induced.diagnose({profile.advice.variable}, {asked.arguments}{listed})"
    return f"{call}.to_html('report.html')"
