"""The report on a simulation study, and its one screen."""

from collections.abc import Sequence
from dataclasses import replace

from misspec.analysis.report.design import Record, design_section, size_words
from misspec.analysis.report.document import Report, Section, provenance
from misspec.analysis.report.fits import Replay, diagnostics_section, fit_summary
from misspec.analysis.report.measures import small_table
from misspec.analysis.report.performance import performance_section
from misspec.analysis.report.protocol import OF_A_DESIGN, protocol_section
from misspec.analysis.report.screen import Screen
from misspec.analysis.report.verdicts import Verdicts
from misspec.analysis.trials.characteristics import Characteristics

_NOTHING = "No replicate was finished."
_REST = "The rest is in .report('report.html'), .table() and .performance()."


def _leading(result: Characteristics, commentary: Sequence[Section]) -> list[Section]:
    """A study's own words come first. A protocol's reader then wants the type I error and the power."""
    return [*commentary, *([protocol_section(result)] if len(result.ruled) else [])]


def study_screen(
    result: Characteristics, commentary: Sequence[Section], warnings: Sequence[str], notes: Sequence[str]
) -> Screen:
    if result.estimates.empty:
        return Screen([_NOTHING], warnings=warnings, remarks=notes)
    leading = _leading(result, commentary)
    findings = [line for section in leading for line in section.findings]
    if not any(section.findings for section in commentary):
        findings += Verdicts(result).findings
    first = leading[0] if leading else Section("")
    remarks = [*first.text, *fit_summary(result), *notes]
    return Screen(findings, first.tables[:1] or [small_table(result)], warnings, remarks, _REST)


def study_report(
    result: Characteristics,
    record: Record,
    commentary: Sequence[Section] = (),
    warnings: Sequence[str] = (),
    notes: Sequence[str] = (),
    replay: Replay | None = None,
) -> Report:
    """A study with a commentary gets its findings and figures in place of the general ones."""
    seed = provenance(record["seed"], record["versions"])
    if result.estimates.empty:
        return Report(record["title"], [Section("Diagnostics", [_NOTHING], notes)], seed, warnings=warnings)
    verdicts = Verdicts(result)
    draws = not any(section.pictures for section in commentary)
    performance = performance_section(
        result, verdicts.worst_covered, draws, OF_A_DESIGN if result.designs else ()
    )
    if not any(section.findings for section in commentary):
        performance = replace(performance, findings=verdicts.findings)
    diagnostics = diagnostics_section(result, list(notes), replay)
    if (result.fits["status"] != "ok").any():
        diagnostics = replace(diagnostics, findings=diagnostics.text[:1], text=diagnostics.text[1:])
    sections = [*_leading(result, commentary), performance, design_section(result, record), diagnostics]
    return Report(record["title"], sections, seed, size_words(result), warnings)
