"""Reads the styles, scripts and templates that the report, a trace and the console share."""

from importlib.resources import files

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

SHARED_SCRIPTS = "elements.js", "story.js", "money_flow.js"
"""Each page joins these and its own into one script, in which it defines `page`."""


def asset_text(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")


def template_environment(package: str) -> Environment:
    """Return an environment, which escapes all text, for the `assets` folder of a package."""
    environment = Environment(
        loader=PackageLoader(package, "assets"),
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
