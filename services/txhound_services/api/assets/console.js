// Signs in, shows the view that the address bar names, keeps it live, and takes the keys.
const POLL_MS = 300;
const HIDDEN_POLL_MS = 5000;
const VIEWS = {
  work: () => Promise.all([loadQueue(), loadFinding()]),
  screen: () => Promise.all([loadScreening()]),
  detectors: () => Promise.all([loadDetectors()]),
};
const KEYS = {
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  a: () => press("acknowledge"),
  m: () => press("take"),
  t: () => press("true"),
  f: () => press("false"),
  c: () => byId("comment").elements.note.focus(),
  "/": () => filters.elements.q.focus(),
};

const live = { view: null, loadedAt: null, timer: null };

function routeParts() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function showView(view) {
  live.view = view;
  for (const id of ["sign-in", ...Object.keys(VIEWS)]) byId(id).hidden = id !== view;
  document.querySelector("nav").hidden = byId("session").hidden = view === "sign-in";
  document.querySelectorAll("nav a").forEach((link, place) => link.setAttribute("aria-current", Object.keys(VIEWS)[place] === view));
}

function followRoute() {
  const route = routeParts();
  const isScreening = ["screen", "addresses", "transactions", "payments"].includes(route[0]);
  showView(isScreening ? "screen" : route[0] === "detectors" ? "detectors" : "work");
  if (isScreening) selectScreening(route);
  if (live.view === "work") selectFinding(route[0] === "findings" && route[1] ? route[1] : null);
  return reload();
}

// A load that failed is tried again at the next poll.
async function reload() {
  live.loadedAt = stamp();
  if (!(await VIEWS[live.view]()).every(Boolean)) live.loadedAt = null;
}

function stamp() {
  const { changes, as_of: chains } = session.status;
  return JSON.stringify([changes, live.view === "screen" && chains.map((it) => it.as_of_block)]);
}

function signOut(problem) {
  localStorage.clear();
  session.status = null;
  showView("sign-in");
  showBanner("", "");
  byId("sign-in").querySelector(".problem").textContent = problem;
  byId("sign-in").elements.token.focus();
}

function showStatus(status) {
  session.status = status;
  showBanner(caution(status), "");
  byId("caller").textContent = (ownName() ?? status.caller) + (status.rights === "read" ? " (reads only)" : "");
  const blocks = status.as_of.filter((it) => it.as_of_block !== null);
  byId("as-of").textContent = blocks.map((it) => `${it.chain} ${it.as_of_block.toLocaleString("en")}`).join(" · ");
}

async function poll() {
  clearTimeout(live.timer);
  if (routeParts()[0] === "token") {
    localStorage.setItem("token", routeParts()[1]);
    history.replaceState(null, "", "#/");
  }
  if (!localStorage.getItem("token")) return signOut("");
  try {
    showStatus(await api("status"));
    if (!(live.view in VIEWS)) await followRoute();
    else if (live.loadedAt !== stamp()) await reload();
  } catch (error) {
    if (error.status === 401) return signOut("That token is not valid, or was revoked.");
    showBanner(`${error.message} What is shown may be out of date. Trying again.`, "error");
    live.loadedAt = null;
  }
  clearTimeout(live.timer);
  live.timer = setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const isTyping = event.target.matches("input, select");
  if (event.key === "Escape") return isTyping ? event.target.blur() : (location.hash = "#/");
  const act = event.key === "?" ? () => byId("keys").showModal() : live.view === "work" && KEYS[event.key];
  if (isTyping || !act) return;
  event.preventDefault();
  act();
}

addEventListener("hashchange", () => (session.status && routeParts()[0] !== "token" ? followRoute() : poll()));
addEventListener("keydown", onKey);
addEventListener("resize", () => live.view === "work" && shown.finding && showFinding(shown.finding));
document.addEventListener("visibilitychange", () => session.status && poll());
byId("show-keys").addEventListener("click", () => byId("keys").showModal());
byId("sign-out").addEventListener("click", () => {
  localStorage.clear();
  location.reload();
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = event.target.elements.token.value.trim();
  event.target.reset();
  if (!/^[ -~]+$/.test(token)) return signOut("That token is not valid.");
  localStorage.setItem("token", token);
  poll();
});
poll();
