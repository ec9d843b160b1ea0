import pytest

from tests.library.analysis.report.summaries import a_summary
from txhound.analysis.report.findings import ReportFindings
from txhound.analysis.report.page import render_report


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a report from a file. The test fails if it logs, throws or requests anything."""
    context = browser.new_context(viewport={"width": 1440, "height": 900}, offline=True)
    path = tmp_path / "report.html"
    complaints = []
    context.on("console", lambda message: complaints.append(message.text))
    context.on("weberror", lambda error: complaints.append(error.error))
    context.on("request", lambda sent: sent.url == path.as_uri() or complaints.append(sent.url))

    def open_report(findings, **summary_changes):
        markup = render_report(a_summary(**summary_changes), ReportFindings(findings))
        path.write_text(markup, encoding="utf-8")
        page = context.new_page()
        page.goto(path.as_uri())
        return page

    yield open_report
    context.close()
    assert complaints == []
