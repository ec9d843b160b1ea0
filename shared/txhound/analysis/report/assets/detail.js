// The detail of the selected finding: a wallet, a token, or an incident of several signals.
const NO_ADDRESS = "No address";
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
      finding.dollars ? html("b", { id: "at-stake" }, `${inDollars(finding.dollars)} at stake · `) : "",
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
  const story = storyOf(finding);
  return [
    phaseList(phases),
    heading(title),
    html("div", { class: "grounds incident-list" }, reasonList(finding)),
    ...(story.flows.length ? [heading("Money flow"), picture] : []),
    heading("Addresses"),
    html("div", { class: "incident-list" }, partyList(story)),
    heading("Evidence", omitted ? `${counted(omitted, "older observation")} left out` : ""),
    html("div", { class: "incident-list" }, flowTable(story)),
  ];
}

function storyOf({ incident, evidence }) {
  const flows = evidence.map(([hash, block, time, from, to, amount, name, , dollars]) => (
    { hash, block, time, from, to, amount, name, dollars }
  ));
  const parties = incident.parties.map(([address, roles]) => (
    { address, roles, name: incident.names[address] }
  ));
  return newStory(parties, flows, incident.watched);
}

function linked(address) {
  return explorerLink("address", address, shortened(address));
}

function score([name, value]) {
  const bar = html("progress", { value, "aria-label": name });
  return [html("dt", {}, name), html("dd", {}, bar, value.toFixed(3))];
}

function drawPicture() {
  const width = Math.max(picture.clientWidth, NARROWEST_PICTURE);
  if (selected.incident) return picture.replaceChildren(drawMoneyFlow(storyOf(selected), width));
  const { token } = selected;
  picture.replaceChildren(
    token ? drawRelated(token.related, width) : drawNeighbourhood(selected, width),
  );
}

addEventListener("resize", drawPicture);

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
