// Draws who paid whom in a story, top to bottom in the order of time.
const MOST_ARROWS = 12;
const NODE = { width: 108, height: 38, gap: 8 };
const LEVEL_HEIGHT = 98;
const LONGEST_LABEL = 16;

function drawMoneyFlow(story, width) {
  const perLevel = Math.max(Math.floor((width + NODE.gap) / (NODE.width + NODE.gap)), 2);
  const every = arrowsOf(story.flows);
  const { arrows, levels } = inLevels(every, perLevel);
  const places = new Map();
  levels.forEach((level, depth) => {
    const pitch = Math.min(width / level.length, 2 * NODE.width);
    level.forEach((address, place) => {
      const x = width / 2 + (place - (level.length - 1) / 2) * pitch;
      places.set(address, { x, y: depth * LEVEL_HEIGHT + 1, depth });
    });
  });
  const height = Math.max(levels.length - 1, 0) * LEVEL_HEIGHT + NODE.height + 2;
  const drawn = arrows.map((arrow) => drawArrow(arrow, arrows, places));
  const drawing = svg(
    "svg",
    { class: "money", viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Who paid whom" },
    ...drawn.map(([line]) => line),
    ...[...places].map(([address, place]) => drawParty(address, story.parties.get(address), place)),
    ...drawn.map(([, label]) => label),
  );
  const rest = every.length - arrows.length;
  const note = rest ? html("p", { class: "muted" }, `The evidence has ${counted(rest, "more pair")}.`) : "";
  return html("div", {}, drawing, note);
}

// One arrow for each pair of addresses, the largest first. A bait or an approval moves no money.
function arrowsOf(flows) {
  const arrows = new Map();
  for (const [order, flow] of flows.entries()) {
    if (flow.from === flow.to) continue;
    const arrow = arrows.get(flow.from + flow.to) ?? { ...flow, order, dollars: 0, count: 0, isMoney: false };
    const isMoney = flow.name === "transfer" || flow.name.endsWith("payment");
    if (isMoney) {
      const { dollars, count } = arrow;
      Object.assign(arrow, { amount: flow.amount, dollars: dollars + flow.dollars, count: count + 1, isMoney });
    }
    arrows.set(flow.from + flow.to, arrow);
  }
  return [...arrows.values()].sort((a, b) => b.isMoney - a.isMoney || b.dollars - a.dollars);
}

// Takes arrows while they fit, and puts each address a level below those that paid it.
function inLevels(every, perLevel) {
  let fitting = { arrows: [], levels: [] };
  for (const arrow of every.slice(0, 4 * MOST_ARROWS)) {
    const arrows = [...fitting.arrows, arrow];
    const levels = levelsOf(arrows);
    const isBack = fitting.arrows.some(({ from, to }) => from === arrow.to && to === arrow.from);
    const fits = levels.every((level) => level.length <= perLevel);
    if (fits && arrows.length <= MOST_ARROWS && (arrow.isMoney || !isBack)) fitting = { arrows, levels };
  }
  return fitting;
}

function levelsOf(arrows) {
  const payers = new Map(arrows.flatMap(({ from, to }) => [[from, []], [to, []]]));
  const isAbove = (one, other) => one === other || payers.get(other).some((it) => isAbove(one, it));
  for (const { from, to } of arrows.toSorted((a, b) => b.isMoney - a.isMoney || a.order - b.order)) {
    if (!isAbove(to, from)) payers.get(to).push(from);
  }
  const depthOf = (address) => Math.max(0, ...payers.get(address).map((it) => depthOf(it) + 1));
  const levels = [];
  for (const address of payers.keys()) (levels[depthOf(address)] ??= []).push(address);
  return levels;
}

function drawArrow(arrow, arrows, places) {
  const [from, to] = [places.get(arrow.from), places.get(arrow.to)];
  const isDown = to.depth > from.depth;
  const isPaired = arrows.some((other) => other.from === arrow.to && other.to === arrow.from);
  // An arrow that passes a level, or runs against another, bows out to one side.
  const bow = (isDown ? -1 : 1) * (Math.abs(to.depth - from.depth) > 1 ? 110 : isPaired ? 24 : 0);
  const port = (place, other) => place.x + Math.max(Math.min((other.x - place.x) / 8 + bow, 44), -44);
  const [x1, x2] = [port(from, to), port(to, from)];
  const [y1, y2] = isDown ? [from.y + NODE.height, to.y - 7] : [from.y, to.y + NODE.height + 7];
  const [middle, tip] = [(y1 + y2) / 2, isDown ? 7 : -7];
  const largest = Math.max(...arrows.map(({ dollars }) => dollars));
  const thickness = 1.5 + 3 * Math.sqrt(arrow.dollars / largest || 0);
  const curve = `M${x1} ${y1}C${x1 + bow} ${middle} ${x2 + bow} ${middle} ${x2} ${y2}`;
  const line = svg(
    "g",
    { class: `payment ${arrow.isMoney ? "" : "no-money"}` },
    svg("title", {}, `${arrow.from} to ${arrow.to}`),
    svg("path", { class: "arrow", d: curve, "stroke-width": thickness }),
    svg("path", { d: `M${x2 - 6} ${y2}h12l-6 ${tip}z` }),
  );
  // The label goes where arrows are furthest apart: at the end that fewer of them share.
  const sharing = (end) => arrows.filter((other) => other[end] === arrow[end]).length;
  const t = bow ? 0.5 : 0.5 + 0.32 * Math.sign(sharing("from") - sharing("to"));
  const along = (a, b, c, d) => (1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t ** 3 * d;
  const [x, y] = [along(x1, x1 + bow, x2 + bow, x2), along(y1, middle, middle, y2) + 4];
  return [line, svg("text", { class: "sum", x, y }, clipped(labelOf(arrow)))];
}

function labelOf({ isMoney, name, dollars, count, amount }) {
  if (!isMoney) return name;
  if (dollars >= 1) return inDollars(dollars);
  return count === 1 && amount.length <= LONGEST_LABEL ? amount : counted(count, "transfer");
}

function clipped(text) {
  return text.length <= LONGEST_LABEL ? text : `${text.slice(0, LONGEST_LABEL - 1)}…`;
}

function drawParty(address, party, { x, y }) {
  const role = ROLES.find((it) => party?.roles.includes(it)) ?? "";
  return svg(
    "g",
    { class: `node is-${role || "other"}`, transform: `translate(${x} ${y})` },
    svg("title", {}, address),
    svg("rect", { x: -NODE.width / 2, width: NODE.width, height: NODE.height, rx: 7 }),
    svg("text", { class: "role", y: 15 }, clipped(party?.name || role || "address")),
    svg("text", { class: "hex", y: 30 }, shortened(address)),
  );
}
