"""Joins the template, the stylesheet, the scripts and the results into one HTML file."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

import jinja2

from intentgym.benchmarks.analysis import terminal_tables
from intentgym.benchmarks.report import page_data
from intentgym.benchmarks.report.replay_generation import Replay, ReplayFailure
from intentgym.benchmarks.results import Results

_SCRIPT_NAMES = "elements", "tables", "charts", "scores", "detection", "scene", "timeline", "player", "main"


def render_report(results: Results, replays: Sequence[Replay | ReplayFailure] = ()) -> str:
    """Return the text of `report.html`. It is a deterministic function of its arguments."""
    style = _read_asset("report.css")
    script = "\n".join(['"use strict";', *(_read_asset(f"{name}.js") for name in _SCRIPT_NAMES)])
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = templates.from_string(_read_asset("report.html")).render(
        manifest=results.manifest,
        suite_citation=terminal_tables.format_suite_citation(results.manifest),
        environments=page_data.build_environment_data(results, replays),
        style=style,
        script=script,
        compute_csp_hash=_compute_csp_hash,
    )
    return page.encode(errors="replace").decode()  # a plug-in's error message may contain lone surrogates


def _read_asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _compute_csp_hash(text: str) -> str:
    """Return the hash by which the Content-Security-Policy allows exactly this inline script or style."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
