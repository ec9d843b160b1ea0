import base64
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from txhound_training.evaluation.report.blocks import Caveat, EvaluationReport, Table


def to_html(report: EvaluationReport) -> bytes:
    """Render a report as one page that holds its styles and pictures, and may fetch nothing."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.tests["caveat"] = lambda block: isinstance(block, Caveat)
    own = files("txhound_training.evaluation") / "assets"
    styles = [files("txhound.analysis.report") / "assets" / "page.css", own / "page.css"]
    page = environment.from_string((own / "page.html").read_text(encoding="utf-8")).render(
        report=report, style="\n".join(style.read_text(encoding="utf-8") for style in styles)
    )
    # A folder name that is not UTF-8 holds surrogates.
    return page.encode(errors="backslashreplace")
