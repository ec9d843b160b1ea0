// The parts of a finding's story: its phases, its addresses and its evidence.
const PHASES = ["funding", "preparation", "exploitation", "laundering"];
const ROLES = ["suspect", "victim", "impersonated", "contract", "funder", "service", "watched"];
const LEAST_SHARED_DIGITS = 7;

// A party is { address, roles, name, lost }. A flow is { hash, block, time, from, to, amount, name, dollars }.
function newStory(parties, flows, watched) {
  const byAddress = new Map(parties.map((party) => [party.address, { ...party }]));
  for (const address of watched) {
    const party = byAddress.get(address) ?? { address, roles: [] };
    byAddress.set(address, { ...party, roles: [...party.roles, "watched"] });
  }
  const having = (role) => parties.filter(({ roles }) => roles.includes(role));
  const twins = new Map();
  for (const real of having("impersonated")) {
    for (const fake of having("suspect")) {
      const [head, tail] = sharedEnds(real.address, fake.address);
      if (head + tail < LEAST_SHARED_DIGITS) continue;
      twins.set(real.address, fake.address).set(fake.address, real.address);
    }
  }
  return { parties: byAddress, flows: flows.toSorted((a, b) => a.block - b.block), twins };
}

// How many digits two addresses share at their start, and at their end.
function sharedEnds(one, other) {
  const [a, b] = [[...one.slice(2)], [...other.slice(2)]];
  const head = a.findIndex((digit, place) => digit !== b[place]);
  return head < 0 ? [0, 0] : [head, a.length - 1 - a.findLastIndex((digit, place) => digit !== b[place])];
}

// An address is never shortened here, as a look-alike differs only in the middle.
function wholeAddress(address, twin) {
  if (!twin) return page.addressLink(address, address);
  const [head, tail] = sharedEnds(address, twin);
  const [start, end] = [2 + head, address.length - tail];
  const differing = html("mark", { title: `Differs from ${twin}` }, address.slice(start, end));
  return page.addressLink(address, address.slice(0, start), differing, address.slice(end));
}

function phaseList(phases) {
  const step = (phase) => html("li", { class: phases.includes(phase) ? "reached" : "" }, phase);
  return phases.length ? html("ol", { id: "phases", "aria-label": "Phases" }, ...PHASES.map(step)) : "";
}

function partyList({ parties, twins }) {
  const line = ({ address, name, lost }) =>
    html(
      "div",
      {},
      wholeAddress(address, twins.get(address)),
      copyButton(address, "the address"),
      name ? html("bdi", { class: "party-name" }, name) : "",
      lost ? html("span", { class: "muted" }, ` lost ${inDollars(lost)}`) : "",
    );
  const rows = ROLES.map((role) => [role, [...parties.values()].filter((it) => it.roles.includes(role))])
    .filter(([, own]) => own.length)
    .flatMap(([role, own]) => [html("dt", {}, role), html("dd", {}, ...own.map(line))]);
  return html("dl", { id: "parties" }, ...rows);
}

function flowTable({ flows, twins }) {
  if (flows.length === 0) return html("p", { class: "muted" }, "None was recorded.");
  const row = (flow) => {
    const worth = flow.dollars >= 1 ? ` (${inDollars(flow.dollars)})` : "";
    const party = (word, address) =>
      html("div", {}, html("span", { class: "direction" }, word), wholeAddress(address, twins.get(address)));
    const place = flow.hash
      ? [explorerLink("transaction", flow.hash, shortened(flow.hash)), copyButton(flow.hash, "the hash")]
      : [explorerLink("block", flow.block, `block ${flow.block}`)];
    return html(
      "tr",
      {},
      html(
        "td",
        {},
        html("b", {}, flow.name === "transfer" ? "" : `${flow.name}: `, html("bdi", {}, flow.amount), worth),
        html("div", { class: "muted" }, `${utc(flow.time)} UTC `, html("span", { class: "place" }, ...place)),
      ),
      html("td", {}, party("from ", flow.from), party("to ", flow.to)),
    );
  };
  return html("table", { id: "evidence", class: "flows" }, html("tbody", {}, ...flows.map(row)));
}
