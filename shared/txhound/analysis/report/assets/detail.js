// The detail of the selected finding: a wallet, a token, or an incident of several signals.
const PHASES = ["funding", "preparation", "exploitation", "laundering"];
const NO_ADDRESS = "No address";
const ROLES = ["suspect", "victim", "impersonated", "contract", "funder", "service"];
const NARROWEST_PICTURE = 350;
const ZERO_ADDRESS = `0x${"0".repeat(40)}`;

const detail = document.getElementById("detail");
const picture = html("div", { id: "picture" });
let selected = null;

function showDetail(finding) {
  selected = finding;
  const revision = `revision ${finding.revision} of ${utc(finding.lastAlert)} UTC`;
  detail.replaceChildren(
    html(
      "div",
      { class: "toolbar" },
      html("h2", {}, finding.suspect ? explorerLink("address", finding.suspect, finding.suspect) : NO_ADDRESS),
      kindTag(finding),
      severityBadge(finding.severity),
    ),
    html(
      "p",
      { class: "muted" },
      `First active ${utc(finding.firstSeen)} · ${finding.detectors.join(", ")}, ${revision}`,
    ),
    finding.caveat ? html("p", { class: "caveat" }, finding.caveat) : "",
    ...(finding.incident ? incidentSections(finding) : modelSections(finding)),
  );
  drawPicture();
}

function reasonList(finding) {
  return html("ul", { id: "reasons" }, ...finding.reasons.map((reason) => html("li", {}, reason)));
}

function modelSections(finding) {
  const scores = [["Score", finding.score], ...finding.models];
  const threshold = report.thresholds[finding.detectors[0]]?.toFixed(3);
  const figures = html(
    "div",
    {},
    html("dl", { id: "scores" }, ...scores.flatMap(score)),
    threshold ? html("p", { id: "threshold", class: "muted" }, `Alerts from ${threshold}`) : "",
  );
  return [
    html("div", { class: "grounds" }, reasonList(finding), figures),
    ...(finding.token ? tokenSections(finding) : walletSections(finding)),
  ];
}

function heading(...parts) {
  return html("h3", {}, ...parts.map((part) => html("span", {}, part)));
}

function walletSections(finding) {
  const columns = ["Amount", "Neighbour"];
  const cells = ([incoming, party, amount]) => [
    html("td", { class: "number" }, amount),
    html("td", {}, html("span", { class: "direction" }, incoming ? "from " : "to "), linked(party)),
  ];
  return [
    heading(`Received ${finding.received[1]}`, `Sent ${finding.sent[1]}`),
    picture,
    heading("Largest transfer with each neighbour"),
    evidenceTable(finding.evidence, columns, cells),
  ];
}

function tokenSections({ token, evidence }) {
  const note = (text) => html("p", { class: "muted" }, text);
  const party = (address, word) =>
    html("td", {}, address === ZERO_ADDRESS ? word : linked(address));
  const cells = ([sender, recipient, amount, exact]) => [
    html("td", { class: "number", title: exact }, amount),
    party(sender, "mint"),
    party(recipient, "burn"),
  ];
  const meaning =
    "Each with its share of the model's attention. A link is no charge against a token.";
  return [
    heading("Related tokens"),
    ...(token.related.length ? [note(meaning), picture] : [note("No other token was linked to it.")]),
    heading(`Key transfers, of ${token.transfers.toLocaleString("en")} so far`),
    evidenceTable(evidence, ["Base units", "From", "To"], cells),
  ];
}

function incidentSections(finding) {
  const { title, phases, omitted } = finding.incident;
  const cells = ([sender, recipient, amount, name, asset]) => [
    html("td", { class: "number", title: `${name} of ${asset}` }, name === "transfer" ? amount : name),
    html("td", {}, linked(sender)),
    html("td", {}, linked(recipient)),
  ];
  const step = (phase) => html("li", { class: phases.includes(phase) ? "reached" : "" }, phase);
  const evidence = evidenceTable(finding.evidence, ["What", "From", "To"], cells);
  return [
    phases.length ? html("ol", { id: "phases", "aria-label": "Phases" }, ...PHASES.map(step)) : "",
    heading(title),
    html("div", { class: "grounds incident-list" }, reasonList(finding)),
    heading("Addresses"),
    html("dl", { id: "parties", class: "incident-list" }, ...partiesByRole(finding.incident)),
    heading("Evidence", omitted ? `${counted(omitted, "older observation")} left out` : ""),
    html("div", { class: "incident-list" }, evidence),
  ];
}

function partiesByRole({ parties, watched }) {
  const having = (role) =>
    parties.filter(([, roles]) => roles.includes(role)).map(([address]) => address);
  // Addresses are shown in full, as a look-alike differs only in the middle.
  const whole = (address) => explorerLink("address", address, address);
  return [...ROLES.map((role) => [role, having(role)]), ["watched", watched]]
    .filter(([, addresses]) => addresses.length)
    .flatMap(([role, addresses]) => [html("dt", {}, role), html("dd", {}, ...addresses.map(whole))]);
}

function linked(address) {
  return explorerLink("address", address, shortened(address));
}

function score([name, value]) {
  const bar = html("progress", { value, "aria-label": name });
  return [html("dt", {}, name), html("dd", {}, bar, value.toFixed(3))];
}

// The first of `columns` is the amount.
function evidenceTable(evidence, columns, cells) {
  if (evidence.length === 0) return html("p", { class: "muted" }, "None was recorded.");
  const rows = evidence.map(([hash, block, timestamp, ...flow]) => {
    const source = hash
      ? explorerLink("transaction", hash, shortened(hash))
      : explorerLink("block", block, `block ${block}`);
    return html(
      "tr",
      {},
      html("td", {}, source),
      ...cells(flow),
      html("td", { class: "number" }, utc(timestamp)),
    );
  });
  const headings = ["Transaction", ...columns, "Time (UTC)"].map((name, place) =>
    html("th", { scope: "col", class: place === 1 || place > columns.length ? "number" : "" }, name),
  );
  const head = html("thead", {}, html("tr", {}, ...headings));
  const table = html("table", { id: "evidence" }, head, html("tbody", {}, ...rows));
  return html("div", { class: "scroller" }, table);
}

function drawPicture() {
  if (selected.incident) return;
  const width = Math.max(picture.clientWidth, NARROWEST_PICTURE);
  const { token } = selected;
  picture.replaceChildren(
    token ? drawRelated(token.related, width) : drawNeighbourhood(selected, width),
  );
}

addEventListener("resize", drawPicture);
