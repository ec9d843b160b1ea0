// The data of the report, and the small elements that the other scripts build the page from.
const report = JSON.parse(document.getElementById("report").textContent);

// Children are appended as nodes or as text, never parsed, so no string can become markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function shortened(hex) {
  return `${hex.slice(0, 8)}…${hex.slice(-4)}`;
}

function utc(timestamp) {
  return new Date(timestamp * 1000).toISOString().replace("T", " ").slice(0, -8);
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function kindTag(finding) {
  const [mostSevere, ...others] = finding.detectors;
  const name = mostSevere.replace(/^address-|-exploit$/, "") + (others.length ? " +" : "");
  const tag = html("span", { class: "kind" }, finding.token ? "token" : name);
  return finding.token || finding.incident ? tag : "";
}

function severityBadge(severity) {
  return html("span", { class: `badge severity-${severity}` }, report.severityNames[severity]);
}

function explorerLink(kind, id, text, element = html) {
  const attributes = { class: "hex", title: id };
  if (!report.links) return element(element === svg ? "tspan" : "span", attributes, text);
  const href = report.links[kind] + encodeURIComponent(id);
  return element("a", { ...attributes, href, target: "_blank", rel: "noopener noreferrer" }, text);
}
