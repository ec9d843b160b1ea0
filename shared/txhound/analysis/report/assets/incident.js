const STAGES = ["funding", "preparation", "exploitation", "laundering"];
const ROLES = ["suspect", "victim", "impersonated", "contract", "funder", "service"];

function incidentSections(finding) {
  const { title, stages, omitted } = finding.incident;
  const cells = ([sender, recipient, amount, name, asset]) => [
    html("td", { class: "number", title: `${name} of ${asset}` }, name === "transfer" ? amount : name),
    html("td", {}, linked(sender)),
    html("td", {}, linked(recipient)),
  ];
  const step = (stage) => html("li", { class: stages.includes(stage) ? "reached" : "" }, stage);
  const evidence = evidenceTable(finding.evidence, ["What", "From", "To"], cells);
  return [
    stages.length ? html("ol", { id: "stages", "aria-label": "Stages" }, ...STAGES.map(step)) : "",
    heading(title),
    html("div", { class: "verdict incident-list" }, reasonList(finding)),
    heading("Addresses"),
    html("dl", { id: "parties", class: "incident-list" }, ...partiesByRole(finding.incident)),
    heading("Evidence", omitted ? `${counted(omitted, "older observation")} left out` : ""),
    html("div", { class: "incident-list" }, evidence),
  ];
}

function partiesByRole({ parties, watched }) {
  const having = (role) => parties.filter(([, roles]) => roles.includes(role)).map(([it]) => it);
  // In full: a look-alike differs only in the middle.
  const whole = (address) => explorerLink("address", address, address);
  return [...ROLES.map((role) => [role, having(role)]), ["watched", watched]]
    .filter(([, addresses]) => addresses.length)
    .flatMap(([role, addresses]) => [html("dt", {}, role), html("dd", {}, ...addresses.map(whole))]);
}
