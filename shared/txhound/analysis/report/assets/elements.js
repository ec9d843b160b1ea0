// The small elements that the report and the console are built from.
const SEVERITY_NAMES = [null, "Informational", "Low", "Medium", "High", "Critical"];
const COPIED_MS = 1200;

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

function inDollars(dollars) {
  const digits = dollars < 100 ? 2 : 0;
  return `$${dollars.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

function severityBadge(severity) {
  return html("span", { class: `badge severity-${severity}` }, SEVERITY_NAMES[severity]);
}

// `page.explorer` is null for a simulated chain, whose addresses and hashes are on no explorer.
function explorerLink(kind, id, content, element = html) {
  const attributes = { class: "hex", title: id };
  const parts = [content].flat();
  if (!page.explorer) return element(element === svg ? "tspan" : "span", attributes, ...parts);
  const href = page.explorer[kind] + encodeURIComponent(id);
  return element("a", { ...attributes, href, target: "_blank", rel: "noopener noreferrer" }, ...parts);
}

function copyButton(text, what) {
  const button = html("button", { class: "copy", type: "button", "aria-label": `Copy ${what}` });
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // Browsers offer the clipboard only on HTTPS and on loopback, and may refuse it even there.
      return prompt(`Copy ${what}:`, text);
    }
    button.classList.add("done");
    setTimeout(() => button.classList.remove("done"), COPIED_MS);
  });
  return button;
}

function heading(...parts) {
  return html("h3", {}, ...parts.map((part) => html("span", {}, part)));
}
