// Screening: the page of an address, a transaction or a payment. And the detectors' records.
const RISK_BADGES = { unknown: 1, low: 2, medium: 3, high: 4, critical: 5 };
const HASH_LENGTH = 66;

const screenForm = byId("screen-form");
const screened = { route: [], drawn: "" };
const loadScreening = latestOnly(
  async () => (screened.route.length > 1 ? api(screened.route.map(encodeURIComponent).join("/")) : null),
  showScreening,
);
const loadDetectors = latestOnly(() => api("overview"), showDetectors);

// A route is that of the API: the kind, the chain, perhaps a sender, and the subject.
function selectScreening(route) {
  const { chain, subject, sender } = screenForm.elements;
  const followed = session.status.as_of.map((it) => it.chain);
  const chains = new Set([...followed, ...Object.keys(EXPLORERS)]);
  chain.replaceChildren(...[...chains].map((value) => html("option", { value }, value)));
  if (chains.has(route[1])) chain.value = route[1];
  subject.value = route.length > 2 ? route.at(-1) : "";
  sender.value = route.length > 3 ? route[2] : "";
  screened.route = route;
}

function showScreening(answer, error) {
  const drawn = JSON.stringify([answer, error?.message], (key, value) => (key === "age_seconds" ? 0 : value));
  if (drawn === screened.drawn) return;
  screened.drawn = drawn;
  if (!answer) {
    const state = error ? ["That could not be screened", error.message] : ["Ask about an address, a transaction or a payment", "For a payment, give the receiver and then the sender."];
    return byId("screening").replaceChildren(html("div", { class: "empty" }, ...emptyState(...state)));
  }
  page.chain = answer.chain;
  const party = answer.receiver ?? answer;
  const real = answer.lookalike_of?.[0]?.address;
  const twins = new Map(real ? [[party.address, real], [real, party.address]] : []);
  const [kind, id] = answer.hash ? ["transaction", answer.hash] : ["address", party.address];
  byId("screening").replaceChildren(
    html("p", {}, html("span", { id: "risk", class: `badge severity-${RISK_BADGES[answer.risk]}` }, `${answer.risk} risk`)),
    html("h2", {}, answer.hash ? html("span", { class: "hex" }, id) : wholeAddress(id, twins.get(id)), copyButton(id, `the ${kind}`)),
    party.name ? html("p", {}, html("bdi", { class: "party-name" }, party.name)) : "",
    html("p", { class: "muted" }, `${asOfText(answer)}. `, page.explorer ? explorerLink(kind, id, "Open it on the explorer") : ""),
    html("div", { class: "grounds" }, html("ul", { id: "grounds" }, ...answer.reasons.map((it) => html("li", {}, ...withAddresses(it, twins))))),
    ...(answer.hash ? [] : addressSections(party)),
    heading(answer.hash ? "Findings that cite it" : "Open findings that name it"),
    party.findings.length ? html("div", {}, ...party.findings.map(findingRow)) : html("p", { class: "muted" }, "None."),
    answer.hash ? "" : html("p", {}, searchLink(id)),
  );
}

function addressSections(party) {
  const since = party.seen_since_block === null ? "" : ` The history begins at block ${party.seen_since_block.toLocaleString("en")}.`;
  const facts = {
    "First activity": party.first_block === null ? `None seen.${since}` : `${utc(party.first_time / 1000)} UTC, block ${party.first_block.toLocaleString("en")}.${since}`,
    "Wallet score": party.score?.toFixed(3) ?? "Not scored.",
    ...(party.token_score === null ? {} : { "Token score": party.token_score.toFixed(3) }),
  };
  const label = ({ source, kind, name, category, author, note }) =>
    html("li", {}, html("b", {}, `${source}: ${kind} `), html("bdi", {}, [name, category, author, note].filter(Boolean).join(" · ")));
  const exposure = (it) =>
    html(
      "li",
      {},
      `${it.direction === "sent" ? "Paid" : "Was paid"} ${inDollars(it.value_usd)} in ${counted(it.payments, "payment")} ${it.direction === "sent" ? "to" : "by"} `,
      wholeAddress(it.address),
      " ",
      html("bdi", {}, [it.name, ...it.lists].filter(Boolean).join(" · ")),
    );
  const section = (title, items) => (items.length ? [heading(title), html("ul", { class: "plain" }, ...items)] : []);
  return [
    html("dl", { id: "about" }, ...Object.entries(facts).flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
    ...section("Names and lists", party.labels.map(label)),
    ...section("Exposure", party.exposure.map(exposure)),
  ];
}

function searchLink(address) {
  const link = html("a", { href: "#/" }, "All its findings, resolved and closed ones too");
  link.addEventListener("click", () => {
    filters.reset();
    [filters.elements.q.value, filters.elements.status.value, queue.offset] = [address, "all", 0];
  });
  return link;
}

function showDetectors(overview, error) {
  if (!overview?.detectors.length) {
    const state = error ? ["The detectors could not be loaded", error.message] : ["No findings yet", "A detector is listed once it has raised one."];
    return byId("detectors").replaceChildren(html("div", { class: "empty" }, ...emptyState(...state)));
  }
  const cells = (tag, [name, ...figures]) => html("tr", {}, html(tag, {}, name), ...figures.map((it) => html(tag, { class: "number" }, it)));
  const row = (it) => {
    const precision = it.precision === null ? "no verdict" : `${Math.round(100 * it.precision)}%`;
    return cells("td", [it.detector, precision, ...[it.true, it.false, it.open, it.findings].map((n) => n.toLocaleString("en"))]);
  };
  const head = html("thead", {}, cells("th", ["Detector", "Precision", "True", "False", "Open", "All"]));
  byId("detectors").replaceChildren(
    html("h2", {}, "Detectors"),
    html("p", { class: "muted" }, "Precision is the share of true verdicts among a detector's resolved findings. A finding counts for each of its detectors."),
    html("div", { class: "scroller" }, html("table", {}, head, html("tbody", {}, ...overview.detectors.map(row)))),
  );
}

screenForm.addEventListener("submit", (event) => {
  event.preventDefault();
  const [chain, subject, sender] = ["chain", "subject", "sender"].map((name) => screenForm.elements[name].value.trim());
  const kind = subject.length === HASH_LENGTH ? "transactions" : sender ? "payments" : "addresses";
  const parts = [kind, chain, ...(kind === "payments" ? [sender] : []), subject];
  location.hash = `#/${parts.map(encodeURIComponent).join("/")}`;
});
