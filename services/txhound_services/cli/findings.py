"""`txhound findings`: the queue in a terminal, through a running API or console."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import typer

from txhound.chain.amounts import format_dollars
from txhound.chain.clock import format_time
from txhound.errors import InputError, printable, without_secrets
from txhound.settings import load_settings, resolve_secret
from txhound_services.cli import options
from txhound_services.cli.outputs import say

findings = typer.Typer(no_args_is_help=True, help="List findings, and act on them.")

_TIMEOUT_SECONDS = 30
_Uid = Annotated[str, typer.Argument(metavar="FINDING", help="Its id.")]
_Note = Annotated[str, typer.Option(metavar="TEXT", help="Kept in the finding's history.")]
_Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="Of the API. Default: console_url.")
]
_Word = Annotated[str | None, typer.Option(metavar="NAME")]
_Time = Annotated[datetime | None, typer.Option(metavar="DATE", help="In UTC.")]


class _Api:
    """Calls the API with the token of `api_token`."""

    def __init__(self, url: str | None, config: Path | None) -> None:
        settings = load_settings(config)
        self._url = (url or settings.console_address).rstrip("/")
        self._token = resolve_secret("api_token", settings.api_token) if settings.api_token else ""
        if not self._token:
            raise InputError("set TXHOUND_API_TOKEN to your token: `txhound tokens add` makes one")

    def call(self, path: str, query: dict[str, Any] | None = None, body: object = None) -> Any:
        import httpx

        try:
            reply = httpx.request(
                "GET" if body is None else "POST",
                f"{self._url}/v1/{path}",
                params=query,
                json=body,
                headers={"Authorization": f"Bearer {self._token}"},
                timeout=_TIMEOUT_SECONDS,
            )
            document = reply.json()
            if reply.is_success:
                return document
            raise InputError(printable(str(document["detail"])))
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"no API answers at {self._url} ({without_secrets(str(error), self._token)}). "
                "Start `txhound console` or `txhound serve api`, or give --url"
            ) from None

    def finding(self, uid: str) -> Any:
        return self.call(f"findings/{quote(uid.strip(), safe='')}")

    def act(self, uid: str, author: str | None, **action: object) -> None:
        if author is not None or self.call("status")["rights"] == "admin":
            action["author"] = options.author_name(author)
        finding = self.call(f"findings/{quote(uid.strip(), safe='')}/actions", body=action)
        typer.echo(_row(finding))
        done = "Withdrew the verdict on" if action["kind"] == "reopen" else "Labelled"
        for address in finding["history"][-1]["addresses"]:
            say(f"{done} {address}")
        if not finding["is_published"]:
            say("warning: it is stored, and will be published when Kafka answers.")


@findings.command("list")
def list_(
    search: Annotated[
        list[str] | None, typer.Argument(metavar="WORD", help="To search for.")
    ] = None,
    status: Annotated[
        str, typer.Option(metavar="NAME", help="open, new, acknowledged, resolved, closed or all.")
    ] = "open",
    severity: Annotated[str | None, typer.Option(metavar="NAME", help="This or above.")] = None,
    min_dollars: Annotated[float | None, typer.Option(metavar="N")] = None,
    since: _Time = None,
    until: _Time = None,
    chain: _Word = None,
    detector: _Word = None,
    group: _Word = None,
    assignee: _Word = None,
    sort: Annotated[
        str, typer.Option(metavar="KEY", help="severity, dollars, time, chain, detector or group.")
    ] = "severity",
    ascending: Annotated[bool, typer.Option("--ascending", help="The least first.")] = False,
    limit: Annotated[int, typer.Option(metavar="N", help="At most 500.")] = 50,
    offset: Annotated[int, typer.Option(metavar="N", help="Findings to pass over.")] = 0,
    as_json: options.JsonOption = False,
    url: _Url = None,
    config: options.ConfigOption = None,
) -> None:
    """List the queue, the most severe first."""
    query = {
        "q": " ".join(search or ()),
        "status": status,
        "severity": severity,
        "min_dollars": min_dollars,
        "since": since and _milliseconds(since),
        "until": until and _milliseconds(until),
        "chain": chain,
        "detector": detector,
        "group": group,
        "assignee": assignee,
        "sort": sort.lower(),
        "order": "asc" if ascending else "desc",
        "limit": limit,
        "offset": offset,
    }
    page = _Api(url, config).call("findings", {k: it for k, it in query.items() if it is not None})
    if as_json:
        typer.echo(json.dumps(page, indent=2))
        return
    for finding in page["findings"]:
        typer.echo(_row(finding))
    say(f"{len(page['findings']):,} of {page['total']:,} findings.")
    for chain_as_of in page["as_of"]:
        say(_freshness(chain_as_of))


@findings.command()
def show(
    uid: _Uid,
    as_json: options.JsonOption = False,
    url: _Url = None,
    config: options.ConfigOption = None,
) -> None:
    """Show a finding's reasons, addresses and history."""
    finding = _Api(url, config).finding(uid)
    typer.echo(
        json.dumps(finding, indent=2) if as_json else "\n".join(map(printable, _story(finding)))
    )


@findings.command()
def acknowledge(
    uid: _Uid,
    note: _Note = "",
    author: options.AuthorOption = None,
    url: _Url = None,
    config: options.ConfigOption = None,
) -> None:
    """Say that a finding is being looked at."""
    _Api(url, config).act(uid, author, kind="acknowledge", note=note)


@findings.command()
def assign(
    uid: _Uid,
    assignee: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Default: you. An empty one means nobody.")
    ] = None,
    take_over: Annotated[bool, typer.Option("--take-over", help="Even if someone has it.")] = False,
    note: _Note = "",
    author: options.AuthorOption = None,
    url: _Url = None,
    config: options.ConfigOption = None,
) -> None:
    """Give a finding to someone."""
    api = _Api(url, config)
    version = api.finding(uid)["version"] if take_over else None
    api.act(uid, author, kind="assign", assignee=assignee, note=note, version=version)


@findings.command()
def comment(
    uid: _Uid,
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    author: options.AuthorOption = None,
    url: _Url = None,
    config: options.ConfigOption = None,
) -> None:
    """Add a note to a finding's history."""
    _Api(url, config).act(uid, author, kind="comment", note=text)


@findings.command()
def resolve(
    uid: _Uid,
    verdict: Annotated[
        Literal["true", "false"], typer.Argument(metavar="true|false", case_sensitive=False)
    ],
    label: Annotated[
        bool, typer.Option(help="Label its suspects fraud if true, and benign if false.")
    ] = True,
    note: _Note = "",
    author: options.AuthorOption = None,
    url: _Url = None,
    config: options.ConfigOption = None,
) -> None:
    """Take a finding out of the queue, as true or as false."""
    addresses: list[str] | None = None if label else []
    _Api(url, config).act(
        uid, author, kind="resolve", verdict=verdict == "true", addresses=addresses, note=note
    )


@findings.command()
def reopen(
    uid: _Uid,
    note: _Note = "",
    author: options.AuthorOption = None,
    url: _Url = None,
    config: options.ConfigOption = None,
) -> None:
    """Take a resolution back, with the labels that it gave."""
    _Api(url, config).act(uid, author, kind="reopen", note=note)


@findings.command()
def precision(
    as_json: options.JsonOption = False, url: _Url = None, config: options.ConfigOption = None
) -> None:
    """Show how many of each detector's resolved findings were true."""
    records = _Api(url, config).call("overview")["detectors"]
    if as_json:
        typer.echo(json.dumps({"detectors": records}, indent=2))
        return
    for it in records:
        share = "-" if it["precision"] is None else f"{it['precision']:.0%}"
        counts = f"{it['true']:,} true, {it['false']:,} false, {it['open']:,} open"
        typer.echo(printable(f"{it['detector']:24}{share:>5}  {counts}"))


def _milliseconds(moment: datetime) -> int:
    return max(int(moment.replace(tzinfo=UTC).timestamp()) * 1000, 0)


def _row(finding: dict[str, Any]) -> str:
    status = finding["status"]
    if status == "resolved":
        status = f"resolved {str(finding['verdict']).lower()}"
    dollars = format_dollars(finding["value_usd"]) if finding["value_usd"] else "-"
    holder = f"  [{finding['assignee']}]" if finding["assignee"] else ""
    facts = f"{finding['severity']:8}  {status:14}  {dollars:>12}"
    return printable(f"{finding['uid']}  {facts}  {finding['title']}{holder}")


def _freshness(as_of: dict[str, Any]) -> str:
    if as_of["as_of_time"] is None:
        return f"No block of {as_of['chain']} has been seen."
    stale = ", which is stale" * as_of["is_stale"]
    time = format_time(as_of["as_of_time"] // 1000)
    return f"As of block {as_of['as_of_block']} of {as_of['chain']}, {time}{stale}."


def _story(finding: dict[str, Any]) -> Iterator[str]:
    alert = finding["alert"]
    yield from (_row(finding), _freshness(finding["as_of"]), "")
    if finding["closure_reason"]:
        yield f"The stream has closed it ({finding['closure_reason']})."
    yield from alert["unmapped"].get("reasons", ())
    if advice := alert.get("remediation", {}).get("desc"):
        yield from ("", f"What to do: {advice}")
    yield ""
    for party in alert.get("resources", ()):
        yield f"{party['uid']}  {', '.join(party['labels'])}  {party.get('name', '')}".rstrip()
    for entry in finding["history"]:
        note = f": {entry['note']}" if entry["note"] else ""
        yield f"{format_time(entry['time'] // 1000)}  {entry['author']} {entry['text']}{note}"
