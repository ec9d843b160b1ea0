"""Builds the few kinds of panel that the dashboards use, as Grafana's JSON."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]
Queries: TypeAlias = Mapping[str, str]
"""PromQL expressions, by their legends."""

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS = 24
_HEIGHTS = {"row": 1, "stat": 5, "timeseries": 8, "bargauge": 8}
_LATEST = {"calcs": ["lastNotNull"], "fields": "", "values": False}


def graph(title: str, about: str, unit: str, queries: Queries, **limits: float) -> Json:
    """Return a time series panel. `limits` gives the value at which each colour begins."""
    panel = _panel("timeseries", title, about, unit, queries, limits)
    panel["fieldConfig"]["defaults"] |= {
        "color": {"mode": "palette-classic"},
        "custom": {"fillOpacity": 8, "thresholdsStyle": {"mode": "dashed" if limits else "off"}},
    }
    legend = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
    return panel | {"options": {"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}}}


def counts(title: str, about: str, queries: Queries, colours: Mapping[str, str] = {}) -> Json:
    """Return a panel of stacked bars, each of one `$__interval`. `colours` are by legend."""
    panel = graph(title, about, "short", queries)
    panel["interval"] = "1m"
    style = {"drawStyle": "bars", "fillOpacity": 80, "stacking": {"mode": "normal"}}
    panel["fieldConfig"]["defaults"] |= {"custom": style, "decimals": 0}
    panel["fieldConfig"]["overrides"] = [
        {
            "matcher": {"id": "byName", "options": name},
            "properties": [{"id": "color", "value": {"mode": "fixed", "fixedColor": colour}}],
        }
        for name, colour in colours.items()
    ]
    return panel


def stat(title: str, about: str, unit: str, queries: Queries, **limits: float) -> Json:
    """Return a panel of current values. A series that has ended shows no old value."""
    panel = _panel("stat", title, about, unit, queries, limits)
    defaults = panel["fieldConfig"]["defaults"]
    defaults["decimals"] = 1 if unit == "s" else 0
    # "No data" takes the first step's colour, and must not look like good news.
    defaults["thresholds"]["steps"][:1] = [
        {"color": "gray", "value": None},
        {"color": "green", "value": 0},
    ]
    panel["options"] = {
        "reduceOptions": _LATEST,
        "textMode": "value_and_name" if any(queries) else "value",
        "colorMode": "background" if limits else "none",
        "graphMode": "none",
    }
    return panel


def names(title: str, about: str, queries: Queries) -> Json:
    """Return a panel that shows only the legends of its series."""
    panel = stat(title, about, "none", queries)
    panel["options"]["textMode"] = "name"
    return panel


def states(title: str, about: str, queries: Queries, words: Mapping[int, str], good: int) -> Json:
    """Return a panel that shows each value as a word, in green if it is `good` and else in red."""
    panel = stat(title, about, "none", queries)
    options = {
        str(value): {"text": text, "color": "green" if value == good else "red"}
        for value, text in words.items()
    }
    panel["fieldConfig"]["defaults"]["mappings"] = [{"type": "value", "options": options}]
    panel["options"]["colorMode"] = "background"
    return panel


def bars(title: str, about: str, unit: str, queries: Queries, **limits: float) -> Json:
    """Return a panel of current values as horizontal bars."""
    panel = _panel("bargauge", title, about, unit, queries, limits)
    panel["fieldConfig"]["defaults"] |= {"max": 1} if unit == "percentunit" else {}
    # Without it, a lone bar has no name.
    panel["fieldConfig"]["defaults"]["displayName"] = (
        next(iter(queries)).replace("{{", "${__field.labels.").replace("}}", "}")
    )
    options = {"reduceOptions": _LATEST, "orientation": "horizontal", "displayMode": "basic"}
    return panel | {"options": options}


def heading(title: str) -> list[Json]:
    return [{"type": "row", "title": title, "collapsed": False, "panels": []}]


def choice(name: str, values: Sequence[str]) -> Json:
    """Return a dashboard variable that selects any of `values`."""
    return {
        "type": "custom",
        "name": name,
        "label": name.title(),
        "query": ",".join(values),
        "multi": True,
        "includeAll": True,
        "allValue": ".+",
        "current": {"text": ["All"], "value": ["$__all"]},
    }


def dashboard(title: str, since: str, choices: list[Json], *rows: list[Json]) -> Json:
    """Return a dashboard in which the panels of each row share its width."""
    panels: list[Json] = []
    top = 0
    for row in rows:
        width, height = _COLUMNS // len(row), max(_HEIGHTS[panel["type"]] for panel in row)
        for column, panel in enumerate(row):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, **panel, "gridPos": place})
        top += height
    source = {"type": "datasource", "name": "datasource", "label": "Data", "query": "prometheus"}
    return {
        "uid": f"txhound-{title.split()[0].lower()}",
        "title": f"txhound: {title}",
        "tags": ["txhound"],
        "schemaVersion": 41,
        "editable": False,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": f"now-{since}", "to": "now"},
        "links": [{"type": "dashboards", "title": "", "tags": ["txhound"], "includeVars": True}],
        "templating": {"list": [source, *choices]},
        "panels": panels,
    }


def _panel(
    kind: str, title: str, about: str, unit: str, queries: Queries, limits: Mapping[str, float]
) -> Json:
    steps = [{"color": colour, "value": value} for colour, value in limits.items()]
    thresholds = {"mode": "absolute", "steps": [{"color": "green", "value": None}, *steps]}
    defaults = {"unit": unit, "min": 0, "color": {"mode": "thresholds"}, "thresholds": thresholds}
    is_range = kind == "timeseries"
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": _SOURCE,
        "targets": [
            {
                "refId": letter,
                "expr": query,
                "legendFormat": legend,
                "range": is_range,
                "instant": not is_range,
            }
            for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False)
        ],
        "fieldConfig": {"defaults": defaults, "overrides": []},
    }
