"""Puts the console's page together from its own files and those of the report."""

from importlib.resources import files

import msgspec

from txhound.analysis.report.assets import SHARED_SCRIPTS, asset_text
from txhound.analysis.report.page import explorer_links
from txhound.chain.networks import NETWORKS

# Joined into one script, in this order.
_SCRIPTS = "session.js", "queue.js", "finding.js", "address.js", "console.js"


def console_files() -> dict[str, tuple[str, str]]:
    """Return the text and media type of each of the console's paths."""
    explorers = {chain: explorer_links(network) for chain, network in NETWORKS.items()}
    known = f"const EXPLORERS = {msgspec.json.encode(explorers).decode()};"
    scripts = [known, *map(asset_text, SHARED_SCRIPTS), *map(_own, _SCRIPTS)]
    return {
        "/": (_own("console.html"), "text/html"),
        "/console.js": ("\n".join(scripts), "text/javascript"),
        "/console.css": (asset_text("page.css") + _own("console.css"), "text/css"),
    }


def _own(name: str) -> str:
    return (files("txhound_services.api") / "assets" / name).read_text(encoding="utf-8")
