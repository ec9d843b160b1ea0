// The queue: its filters, its rows and its pages.
const PAGE_ROWS = 50;
const DAY_MS = 86400000;
const TYPING_MS = 150;

const filters = byId("filters");
const queue = { offset: 0, findings: [], shown: "", typing: null };

function queueQuery() {
  const query = new URLSearchParams({ limit: PAGE_ROWS, offset: queue.offset });
  for (const [name, value] of new FormData(filters)) {
    if (!value.trim()) continue;
    if (name === "since") query.set(name, Date.parse(value));
    else if (name === "until") query.set(name, Date.parse(value) + DAY_MS - 1);
    else if (name === "sort") value.split(" ").forEach((word, place) => query.set(place ? "order" : name, word));
    else query.set(name, value.trim());
  }
  return query;
}

const loadQueue = latestOnly(() => api(`findings?${queueQuery()}`), showQueue);

function showQueue(reply, error) {
  const [rows, empty] = [byId("rows"), byId("empty")];
  if (reply?.total && reply.findings.length === 0) return turnPage(-queue.offset);
  queue.findings = reply?.findings ?? [];
  // Rows that have not changed stay, with the focus and any selected text in them.
  if (JSON.stringify(queue.findings) !== queue.shown) {
    const focused = rows.contains(document.activeElement) && document.activeElement.dataset.uid;
    rows.replaceChildren(...queue.findings.map((finding) => html("li", {}, findingRow(finding))));
    if (focused) rowOf(focused)?.focus({ preventScroll: true });
    queue.shown = JSON.stringify(queue.findings);
  }
  markSelected();
  empty.hidden = queue.findings.length > 0;
  if (error) empty.replaceChildren(...emptyState("The queue could not be loaded", error.message));
  else if (queueQuery().size > 2) empty.replaceChildren(...emptyState("No finding matches", "Loosen the filters, or try any status."));
  else empty.replaceChildren(...emptyState("No open findings", "New ones appear here as they are raised."));
  const [total, end] = [reply?.total ?? 0, queue.offset + queue.findings.length];
  const [first, last, all] = [queue.offset + 1, end, total].map((n) => n.toLocaleString("en"));
  byId("showing").textContent = total ? `${first} to ${last} of ${all}` : "";
  Object.assign(byId("previous"), { disabled: queue.offset === 0, hidden: total <= PAGE_ROWS });
  Object.assign(byId("next"), { disabled: end >= total, hidden: total <= PAGE_ROWS });
}

function findingRow(finding) {
  const facts = [
    finding.roles?.length ? `as ${finding.roles.join(" and ")}` : "",
    `${utc(finding.time / 1000)} UTC`,
    finding.detectors.join(", "),
    finding.watched_groups.length ? `watched: ${finding.watched_groups.join(", ")}` : "",
  ];
  return html(
    "a",
    { class: "row", href: `#/findings/${encodeURIComponent(finding.uid)}`, "data-uid": finding.uid },
    html(
      "div",
      { class: "toolbar" },
      html("span", {}, severityBadge(finding.severity_id), ...statusTags(finding)),
      html("b", {}, finding.value_usd ? inDollars(finding.value_usd) : ""),
    ),
    html("div", {}, finding.title),
    html("div", { class: "muted" }, facts.filter(Boolean).join(" · ")),
  );
}

function statusTags({ status, verdict, closure_reason: closure, assignee }) {
  const words = { resolved: `resolved as ${verdict}`, closed: `closed: ${closure}` };
  const text = status === "new" && verdict !== null ? "new again" : (words[status] ?? status);
  const holder = assignee ? html("bdi", { class: "kind assignee" }, assignee) : "";
  return [html("span", { class: `kind status ${status}` }, text), holder];
}

function rowOf(uid) {
  return [...byId("rows").querySelectorAll(".row")].find((row) => row.dataset.uid === uid);
}

function markSelected() {
  for (const row of byId("rows").querySelectorAll(".row")) {
    row.setAttribute("aria-current", row.dataset.uid === shown.uid);
  }
  const place = queue.findings.findIndex(({ uid }) => uid === shown.uid);
  if (place >= 0) shown.place = place;
}

// A finding that was just resolved has left the list, and the next one has taken its place.
function moveSelection(step) {
  const isListed = queue.findings.some(({ uid }) => uid === shown.uid);
  const place = shown.uid ? shown.place + (isListed ? step : Math.min(step, 0)) : 0;
  const row = rowOf(queue.findings[Math.max(Math.min(place, queue.findings.length - 1), 0)]?.uid);
  row?.focus();
  row?.click();
}

function turnPage(rows) {
  queue.offset = Math.max(queue.offset + rows, 0);
  byId("rows").scrollTop = 0;
  loadQueue();
}

function offerChoices({ detectors, chains, watched_groups: groups }) {
  const choices = { detector: detectors.map((it) => it.detector), chain: chains, group: groups };
  for (const [name, values] of Object.entries(choices)) {
    const select = filters.elements[name];
    const offered = new Set([...select.options].map((option) => option.value));
    select.append(...values.filter((it) => !offered.has(it)).map((value) => html("option", { value }, value)));
  }
}

filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("input", () => {
  clearTimeout(queue.typing);
  queue.typing = setTimeout(() => turnPage(-queue.offset), TYPING_MS);
});
filters.querySelector("details").addEventListener("toggle", () => api("overview").then(offerChoices, () => {}));
byId("previous").addEventListener("click", () => turnPage(-PAGE_ROWS));
byId("next").addEventListener("click", () => turnPage(PAGE_ROWS));
