// One finding: its story, its history, and what an analyst can do to it.
const ADDRESS_IN_TEXT = /(\b0x[0-9a-f]{40}\b)/;
const REASONS_SHOWN = 6;
const CLOSURES = {
  reorg: "A reorg removed the blocks that raised this finding.",
  verdict: "Its suspect was cleared, or the label that it rested on was withdrawn.",
  withdrawn: "Later blocks showed that this was no attack.",
  merged: "It is now part of another finding.",
};

const shown = { uid: null, place: 0, finding: null, drawn: "" };
const loadFinding = latestOnly(
  async () => (shown.uid ? api(`findings/${encodeURIComponent(shown.uid)}`) : null),
  showFinding,
);

function selectFinding(uid) {
  if (uid !== shown.uid) {
    // Until the new one has loaded, no key may act on the last.
    Object.assign(shown, { uid, finding: null, drawn: "" });
    byId("action-problem").textContent = "";
    byId("comment").reset();
    byId("detail").scrollTop = 0;
  }
  byId("work").classList.toggle("has-finding", uid !== null);
  markSelected();
}

function showFinding(finding, error) {
  if (error && error.status !== 404 && shown.finding) return;
  if (finding && finding.uid !== shown.uid) return;
  shown.finding = finding;
  byId("actions").hidden = !finding || session.status.rights === "read";
  if (!finding) {
    const state = error ? ["This finding could not be loaded", error.message] : ["Choose a finding", "Click one, or press j. The key ? lists the others."];
    byId("finding-head").replaceChildren(html("div", { class: "empty" }, ...emptyState(...state)));
    return byId("story").replaceChildren();
  }
  const width = byId("story").clientWidth;
  const drawn = JSON.stringify([finding.version, finding.status, finding.history.length, finding.alert.metadata.uid, finding.is_published, width]);
  if (drawn === shown.drawn) return;
  shown.drawn = drawn;
  page.chain = finding.chain;
  const story = storyOfAlert(finding.alert);
  byId("finding-head").replaceChildren(...findingHead(finding, story));
  byId("story").replaceChildren(...findingStory(finding, story, width));
  offerActions(finding);
}

function storyOfAlert({ resources = [], evidences = [], unmapped }) {
  const parties = resources.map(({ uid, labels, name, data }) => ({ address: uid, roles: labels, name, lost: data?.lost_usd }));
  const flows = evidences.map(({ name, data }) => ({
    hash: data.transaction_hash,
    block: data.block_number,
    time: data.block_time / 1000,
    from: data.from_address,
    to: data.to_address,
    amount: data.amount_text ?? `${data.amount} ${data.asset}`,
    dollars: data.value_usd ?? 0,
    name,
  }));
  return newStory(parties, flows, unmapped.watched ?? []);
}

function withAddresses(text, twins = new Map()) {
  return text.split(ADDRESS_IN_TEXT).map((part, place) => (place % 2 ? wholeAddress(part, twins.get(part)) : part));
}

function findingHead(finding, story) {
  const { unmapped, remediation } = finding.alert;
  const facts = [
    finding.value_usd ? `${inDollars(finding.value_usd)} at stake` : "",
    `${utc(finding.time / 1000)} UTC`,
    finding.detectors.join(", "),
    `revision ${unmapped.revision}`,
    unmapped.replay ? "from recorded history" : "",
  ];
  const successor = unmapped.merged_into
    ? html("a", { href: `#/findings/${encodeURIComponent(unmapped.merged_into)}` }, "Open that one.")
    : "";
  const closure = `Closed. ${CLOSURES[finding.closure_reason] ?? ""} `;
  const link = `${location.origin}${location.pathname}#/findings/${encodeURIComponent(finding.uid)}`;
  return [
    html("p", {}, severityBadge(finding.severity_id), ...statusTags(finding)),
    html("h2", {}, ...withAddresses(finding.title, story.twins)),
    html("p", { class: "muted" }, facts.filter(Boolean).join(" · "), html("span", { class: "place" }, " · link", copyButton(link, "the link"))),
    finding.closure_reason ? html("p", { id: "closure", class: "caveat" }, closure, successor) : "",
    ...(unmapped.caveats ?? []).map((caveat) => html("p", { class: "caveat" }, caveat)),
    finding.is_published ? "" : html("p", { class: "caveat" }, "The last action is stored, and will be published when Kafka answers."),
    remediation && !finding.closure_reason ? html("p", { id: "advice" }, html("b", {}, "What to do: "), remediation.desc) : "",
  ];
}

function findingStory(finding, story, width) {
  const { reasons = [], stages = [], omitted } = finding.alert.unmapped;
  const list = (some, attributes) => html("ul", attributes, ...some.map((it) => html("li", {}, ...withAddresses(it, story.twins))));
  const rest = reasons.slice(REASONS_SHOWN);
  return [
    ...(finding.history.length ? [heading("History"), html("ol", { id: "history" }, ...finding.history.map(historyEntry))] : []),
    heading("What happened"),
    phaseList(stages),
    html("div", { class: "grounds" }, list(reasons.slice(0, REASONS_SHOWN), { id: "reasons" })),
    rest.length ? html("details", {}, html("summary", {}, counted(rest.length, "more reason")), list(rest, {})) : "",
    ...(story.flows.length ? [heading("Money flow"), html("div", { id: "picture" }, drawMoneyFlow(story, width))] : []),
    ...(story.parties.size ? [heading("Addresses"), partyList(story)] : []),
    heading("Evidence", omitted ? `${counted(omitted, "older observation")} left out` : ""),
    flowTable(story),
  ];
}

function historyEntry({ time, author, text, note, kind, addresses }) {
  const verb = kind === "reopen" ? "withdrawing" : "giving";
  return html(
    "li",
    {},
    html("span", { class: "muted" }, `${utc(time / 1000)} UTC `),
    html("bdi", { class: "author" }, author),
    " ",
    html("bdi", {}, text),
    addresses.length ? `, ${verb} ${counted(addresses.length, "label")}` : "",
    note ? html("blockquote", {}, note) : "",
  );
}

function offerActions({ status, assignee }) {
  const isOpen = status === "new" || status === "acknowledged";
  const special = { acknowledge: status === "new", take: isOpen && assignee !== ownName(), reopen: status === "resolved" };
  for (const button of byId("actions").querySelectorAll("[data-act]")) {
    button.hidden = !(special[button.dataset.act] ?? isOpen);
  }
}

// Each resolves to the request for one of the buttons, or to null if the analyst thinks again.
const REQUESTS = {
  acknowledge: async () => ({ kind: "acknowledge" }),
  reopen: async () => ({ kind: "reopen" }),
  take: async ({ assignee }) =>
    !assignee || (await ask(`${assignee} has this finding`, "Take it over")) ? { kind: "assign" } : null,
  assign: async ({ assignee }) => {
    const field = textField("To whom? Leave it empty for nobody.", "assignee", { maxlength: 100, value: assignee });
    const answer = await ask("Assign", "Assign", field);
    return answer && { kind: "assign", assignee: answer.get("assignee") };
  },
  true: (finding) => resolution(finding, true),
  false: (finding) => resolution(finding, false),
};

async function resolution({ open_to_verdict: suspects }, verdict) {
  const effect = verdict
    ? "Label these suspects as fraud. Screening, the exposure rule and the trainer will use that."
    : "Label these suspects as benign. No alert will accuse them again, and the trainer will use that.";
  const box = (value) => html("label", { class: "hex" }, html("input", { type: "checkbox", name: "address", value, checked: "" }), value);
  const answer = await ask(
    `Resolve as ${verdict}`,
    "Resolve",
    textField("Why", "note", { maxlength: 1000 }),
    html("p", { class: "muted" }, suspects.length ? effect : "No address gets a label: it has no suspect, or each has one already."),
    html("div", { class: "incident-list" }, ...suspects.map(box)),
  );
  return answer && { kind: "resolve", verdict, note: answer.get("note"), addresses: answer.getAll("address") };
}

// The version is the one on the screen when the analyst began, so that the API can refuse a clash.
async function actOnShown(makeRequest) {
  const { finding } = shown;
  if (!finding || byId("actions").hidden) return false;
  if (!ownName()) {
    const answer = await ask("Who are you?", "Go on", textField("Your name goes in the history.", "name", { maxlength: 100, required: "" }));
    if (!answer) return false;
    localStorage.setItem("name", answer.get("name").trim());
  }
  const request = await makeRequest(finding);
  if (!request) return false;
  let problem = "";
  try {
    await api(`findings/${encodeURIComponent(finding.uid)}/actions`, { ...request, version: finding.version, author: ownName() });
  } catch (error) {
    problem = error.message + (request.note && request.kind !== "comment" ? " Your note is in the comment field." : "");
    if (request.note) byId("comment").elements.note.value = request.note;
  }
  byId("action-problem").textContent = problem;
  await Promise.all([loadFinding(), loadQueue()]);
  return !problem;
}

function press(act) {
  if (!byId("actions").querySelector(`[data-act="${act}"]`).hidden) actOnShown(REQUESTS[act]);
}

byId("actions").addEventListener("click", ({ target }) => target.dataset.act && press(target.dataset.act));
byId("comment").addEventListener("submit", (event) => {
  event.preventDefault();
  const note = event.target.elements.note.value;
  event.target.reset();
  actOnShown(async () => ({ kind: "comment", note }));
});
