// The table of findings, with its sorting, filters and pages.
const PAGE_ROWS = 15;
const SORT_KEYS = {
  suspect: (finding) => finding.suspect,
  severity: (finding) => finding.severity,
  score: (finding) => finding.score ?? -1,
  // Transfers cannot be compared with money, so tokens come below all that has a sum.
  volume: ({ token, dollars, received }) => (token ? -1 / (token.transfers + 1) : dollars || (received?.[0] ?? -2)),
  senders: (finding) => finding.senders ?? -1,
  firstAlert: (finding) => finding.firstAlert,
};

const headers = document.querySelectorAll("#alerts th");
const body = document.querySelector("#alerts tbody");
const [search, kind, severity, showing, previous, next] = [
  "search",
  "kind",
  "severity",
  "showing",
  "previous",
  "next",
].map((id) => document.getElementById(id));
const view = { column: "severity", descending: true, start: 0, matches: [] };

function isHex(cell) {
  return String(cell).startsWith("0x");
}

function searchText(finding) {
  finding.text ??= [finding.suspect, finding.detectors, finding.caveat, finding.reasons]
    .concat(finding.evidence.map(([hash, , , ...flow]) => [hash, ...flow.filter(isHex)]))
    .concat((finding.token?.related ?? finding.incident?.parties ?? []).map(([address]) => address))
    .flat()
    .join("\n")
    .toLowerCase();
  return finding.text;
}

// The sort is stable, so ties keep the order of the data, which is most severe first.
function arrange() {
  const query = search.value.trim().toLowerCase();
  const key = SORT_KEYS[view.column];
  const sign = view.descending ? -1 : 1;
  view.matches = report.findings
    .filter((finding) => !kind?.value || finding.detectors.includes(kind.value))
    .filter((finding) => !severity.value || finding.severity === Number(severity.value))
    .filter((finding) => !query || searchText(finding).includes(query))
    .sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
  for (const header of headers) {
    if (header.dataset.sort !== view.column) header.removeAttribute("aria-sort");
    else header.setAttribute("aria-sort", view.descending ? "descending" : "ascending");
  }
  detail.hidden = view.matches.length === 0;
  if (!detail.hidden) showDetail(view.matches.includes(selected) ? selected : view.matches[0]);
  showPage(0);
}

function showPage(start) {
  const total = view.matches.length;
  const end = Math.min(start + PAGE_ROWS, total);
  view.start = start;
  body.replaceChildren(...view.matches.slice(start, end).map(alertRow));
  const [first, last, all] = [start + 1, end, total].map((n) => n.toLocaleString("en"));
  showing.textContent = total ? `${first} to ${last} of ${all}` : "No alert matches.";
  previous.disabled = start === 0;
  next.disabled = end === total;
  previous.hidden = next.hidden = total <= PAGE_ROWS;
}

function volumeOf({ token, received, dollars }) {
  if (token) return counted(token.transfers, "transfer");
  return received?.[1] ?? (dollars ? inDollars(dollars) : "no sum");
}

function alertRow(finding) {
  const name = { class: "hex", title: finding.suspect, "aria-controls": "detail" };
  const figures = [
    finding.score?.toFixed(3),
    volumeOf(finding),
    finding.senders?.toLocaleString("en"),
    utc(finding.firstAlert),
  ];
  const row = html(
    "tr",
    { "aria-current": finding === selected },
    html("td", {}, html("button", name, finding.suspect ? shortened(finding.suspect) : NO_ADDRESS), kindTag(finding)),
    html("td", {}, severityBadge(finding.severity)),
    ...figures.map((figure) => html("td", { class: "number" }, figure ?? "")),
  );
  row.addEventListener("click", () => {
    for (const other of body.rows) other.setAttribute("aria-current", other === row);
    showDetail(finding);
    if (detail.offsetTop > body.closest("section").offsetTop) detail.scrollIntoView();
  });
  return row;
}

for (const header of headers) {
  header.querySelector("button").addEventListener("click", () => {
    const column = header.dataset.sort;
    view.descending = column === view.column ? !view.descending : column !== "suspect";
    view.column = column;
    arrange();
  });
}
search.addEventListener("input", arrange);
kind?.addEventListener("change", arrange);
severity.addEventListener("change", arrange);
previous.addEventListener("click", () => showPage(view.start - PAGE_ROWS));
next.addEventListener("click", () => showPage(view.start + PAGE_ROWS));
arrange();
