"""One HTML page that holds its own styles, script and data, and may fetch nothing."""

import base64
import hashlib
from collections import Counter
from importlib.resources import files

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from txhound.alerts.severity import Severity
from txhound.alerts.signal import TOKEN_DETECTOR, WALLET_DETECTOR, Role
from txhound.analysis.report.cases import ReportFindings, case_data
from txhound.analysis.report.summary import ScanSummary
from txhound.analysis.report.timeline import lay_out_timeline
from txhound.chain.networks import NETWORKS

# Joined into one script, in this order.
_SCRIPTS = ("elements.js", "neighbourhood.js", "related.js", "incident.js", "detail.js", "table.js")


def render_report(summary: ScanSummary, findings: ReportFindings) -> str:
    cases = findings.gravest_first()
    network = NETWORKS[summary.chain]
    style = _asset("page.css")
    script = "\n".join(map(_asset, _SCRIPTS))
    alert_times = [case.first_alert_timestamp for case in cases]
    severities = sorted({case.latest.severity for case in cases}, reverse=True)
    suspects = {a for case in cases for a, roles in case.parties.items() if Role.SUSPECT in roles}
    detectors = Counter(detector for case in cases for detector in case.latest.detectors)
    # Simulated addresses and hashes are on no explorer.
    links = (
        None
        if summary.simulated
        else {
            "address": network.address_url(""),
            "transaction": network.transaction_url(""),
            "block": network.block_url(0).removesuffix("0"),
        }
    )
    page = (
        _environment()
        .get_template("page.html")
        .render(
            summary=summary,
            network=network,
            suspects=len(suspects),
            detectors=detectors,
            only_wallets=detectors.keys() <= {WALLET_DETECTOR},
            severities=severities,
            timeline=summary.period and lay_out_timeline(summary.period, alert_times),
            report={
                "links": links,
                "severityNames": {severity.value: severity.name.title() for severity in Severity},
                "thresholds": {
                    WALLET_DETECTOR: summary.threshold,
                    TOKEN_DETECTOR: summary.contract_threshold,
                },
                "cases": [case_data(case) for case in cases],
            },
            style=style,
            script=script,
            policy=_content_security_policy(style, script),
        )
    )
    # A file name that is not UTF-8 holds surrogates, which could not be written out.
    return page.encode(errors="backslashreplace").decode()


def _asset(name: str) -> str:
    return (files("txhound.analysis.report") / "assets" / name).read_text(encoding="utf-8")


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("txhound.analysis.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["thousands"] = "{:,}".format
    environment.filters["percent"] = "{:.2f}%".format
    environment.filters["utc"] = lambda seconds: str(np.datetime64(seconds, "s")).replace("T", " ")
    return environment


def _content_security_policy(style: str, script: str) -> str:
    def digest(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    return (
        f"default-src 'none'; style-src {digest(style)}; script-src {digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
