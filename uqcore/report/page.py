"""The report: one HTML file with its pictures inside it."""

import html
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from uqcore import __version__
from uqcore.report.sections import Section, cell

_HEADLINES = 4  # findings per stage at the top of the page
_METHOD = ("runs", "design", "validation", "emulator")


@dataclass(frozen=True)
class Page:
    """All that a report shows."""

    name: str
    sections: Sequence[Section]
    errors: Mapping[str, str]
    """Why a stage could not finish, by its title."""
    provenance: Mapping[str, str]
    settings: str


def _prose(text: str) -> str:
    """Escape a sentence, set `keys` as code, and keep numbers such as 1e-07 on one line."""
    marked = re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))
    return re.sub(r"\b\d[\d.]*e-\d+", r'<span class="whole">\g<0></span>', marked)


def render_page(page: Page, template: str = "report.html.j2") -> str:
    pages = Environment(
        loader=PackageLoader("uqcore.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"cell": cell, "prose": _prose}
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "xarray"))
    software = f"uqflow {__version__}, Python {platform.python_version()}, {libraries}"
    return pages.get_template(template).render(
        name=page.name,
        sections=sorted(page.sections, key=lambda section: section.name in _METHOD),
        headlines=_HEADLINES,
        method=_METHOD,
        doubts=list(dict.fromkeys(d for section in page.sections for d in section.summary.doubts)),
        errors=page.errors,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        provenance={**page.provenance, "Software": software},
        settings=page.settings,
    )
