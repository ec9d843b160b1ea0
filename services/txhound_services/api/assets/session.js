// Calls the API with the analyst's token, and knows who they are and how fresh the data is.
const byId = (id) => document.getElementById(id);
const TIMEOUT_MS = 10000;

const session = { status: null };
const page = {
  chain: "",
  get explorer() {
    return session.status?.source === "simulated" ? null : EXPLORERS[page.chain];
  },
  addressLink: (address, ...content) =>
    html("a", { class: "hex", href: `#/addresses/${page.chain}/${encodeURIComponent(address)}` }, ...content),
};

class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// The token is sent as a header and never as a cookie, so no other site can make a browser use it.
async function api(path, body) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const sent = body ? { method: "POST", body: JSON.stringify(body) } : {};
  if (body) headers["Content-Type"] = "application/json";
  let reply, document;
  try {
    reply = await fetch(`v1/${path}`, { headers, signal: AbortSignal.timeout(TIMEOUT_MS), ...sent });
    document = await reply.json();
  } catch {
    throw new ApiError(0, "The API does not answer.");
  }
  if (!reply.ok) throw new ApiError(reply.status, sentence(document.detail));
  return document;
}

// Wraps a loader, so that a slow reply never replaces a later one.
function latestOnly(load, show) {
  let turn = 0;
  return async (...asked) => {
    const own = ++turn;
    const [result, error] = await load(...asked).then((it) => [it], (problem) => [null, problem]);
    if (own === turn) show(result, error);
    return !error || error.status === 404;
  };
}

function sentence(text) {
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}

function ownName() {
  const { rights, caller } = session.status;
  return rights === "admin" ? localStorage.getItem("name") : caller;
}

function inSpan(seconds) {
  const units = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
  const [unit, length] = units.find(([, own]) => seconds >= 2 * own) ?? units.at(-1);
  return counted(Math.floor(seconds / length), unit);
}

function asOfText({ chain, as_of_block: block, as_of_time: time }) {
  if (block === null) return `No block of ${chain} has been seen`;
  return `As of block ${block.toLocaleString("en")} of ${chain}${time ? `, ${utc(time / 1000)} UTC` : ""}`;
}

// What the analyst must know before trusting the screen, or "" if all is well.
function caution({ source, trouble, as_of: chains }) {
  if (source === "simulated") return "Simulated data. None of these addresses or transactions is real.";
  if (source === "files") return `A scan of files, which is not live. ${chains.map(asOfText).join(". ")}.`;
  if (trouble) return `Stale: ${trouble}.`;
  if (chains.length === 0) return "No block has arrived yet. Is `txhound follow` running?";
  const behind = ({ chain, examined_block: examined, age_seconds: age }) =>
    examined === null || age === null ? `the detectors have finished no block of ${chain}` : `${chain} is ${inSpan(age)} behind`;
  const stale = chains.filter((chain) => chain.is_stale).map(behind);
  return stale.length ? `Stale: ${stale.join(", and ")}.` : "";
}

function showBanner(text, kind) {
  const banner = byId("banner");
  if (banner.textContent !== text) banner.textContent = text;
  Object.assign(banner, { hidden: !text, className: kind });
}

function emptyState(title, text) {
  return [html("h2", {}, title), html("p", { class: "muted" }, text)];
}

// Shows the dialog. It resolves to the form's data, or to null if it was cancelled.
function ask(title, confirmation, ...fields) {
  const dialog = byId("ask");
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("[value=yes]").textContent = confirmation;
  byId("ask-fields").replaceChildren(...fields);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const answer = () => resolve(dialog.returnValue ? new FormData(dialog.firstElementChild) : null);
    dialog.addEventListener("close", answer, { once: true });
  });
}

function textField(label, name, attributes) {
  return html("label", {}, label, html("input", { name, autofocus: "", autocomplete: "off", ...attributes }));
}
