"""Reports, and the parts from which a study's commentary is made."""

from misspec.analysis.report.document import Picture, Section

__all__ = ["Picture", "Section"]
