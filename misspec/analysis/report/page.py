"""A report as one offline HTML file."""

import base64
import io
import os
import re
import warnings
from pathlib import Path
from typing import Any

from misspec.analysis.report.document import Picture, Report
from misspec.errors import counted

_DPI = 170
_PIXELS_PER_INCH = 108  # as shown on a wide screen
_MOST_ROWS = 1500  # of one table. The files beside the report have them all


def _png(figure: Any) -> bytes:
    if hasattr(figure, "png"):
        return figure.png(_DPI)
    buffer = io.BytesIO()  # a figure of the user's own
    figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    return buffer.getvalue()


def _image(picture: Picture, folder: Path | None, kind: str) -> dict[str, Any]:
    figure = picture.draw()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        png = _png(figure)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            stem = re.sub(r"[^\w-]+", "-", picture.name)[:80].strip("-")
            (folder / f"{stem}.png").write_bytes(png)
            if kind != "png":
                figure.savefig(folder / f"{stem}.{kind}")
    width, height = (round(inches * _PIXELS_PER_INCH) for inches in figure.get_size_inches())
    return {"data": base64.b64encode(png).decode(), "width": width, "height": height}


def write_page(
    report: Report, path: str | os.PathLike[str], figures: Path | None = None, kind: str = "png"
) -> Path:
    """Write the page, and each figure into any folder `figures`, as a PNG and as this `kind`."""
    import jinja2

    pages = jinja2.Environment(loader=jinja2.PackageLoader("misspec.analysis.report", "."), autoescape=True)
    page = pages.get_template("report.html.jinja").render(
        report=report,
        leading=next((own for section in report.sections for own in section.pictures), None),
        image_of=lambda picture: _image(picture, figures, kind),
        most_rows=_MOST_ROWS,
        counted=counted,
    )
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    return path
