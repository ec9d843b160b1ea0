// The pictures of a wallet's neighbours and of a token's related tokens.
const ROW_HEIGHT = 46;
const SUSPECT_RADIUS = 28;
const THICKEST_ARROW = 7;
const LONGEST_STRAIGHT = 160;
const SHORTEST_CURVE = 18;
const MARGIN = 9;

// Drawn in pixels for the width at hand, so that the labels stay readable on a phone.
function drawNeighbourhood(finding, width) {
  const height = ROW_HEIGHT * Math.max(finding.payers.length, finding.payees.length, 2);
  const centre = { x: width / 2, y: height / 2 };
  const largest = Math.max(...[...finding.payers, ...finding.payees].map(([, coins]) => coins));
  const side = (flows, incoming) =>
    flows.map(([name, coins, amount], place) => {
      const offset = place - (flows.length - 1) / 2;
      const thickness = 1 + (THICKEST_ARROW - 1) * Math.sqrt(coins / largest || 0);
      return drawFlow({ name, amount, offset, thickness, incoming }, centre);
    });
  const label = "Who paid the suspect, on the left, and whom it paid, on the right";
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": label },
    ...side(finding.payers, true),
    ...side(finding.payees, false),
    ...drawSuspect(centre),
  );
}

function drawSuspect(centre) {
  return [
    svg("circle", { class: "suspect", cx: centre.x, cy: centre.y, r: SUSPECT_RADIUS }),
    svg("text", { class: "suspect-name", x: centre.x, y: centre.y + 4 }, "suspect"),
  ];
}

function drawFlow({ name, amount, offset, thickness, incoming }, centre) {
  const x = (fromEdge) => (incoming ? fromEdge : 2 * centre.x - fromEdge);
  const y = centre.y + offset * ROW_HEIGHT;
  const portY = centre.y + offset * THICKEST_ARROW;
  const port = centre.x - SUSPECT_RADIUS + 4;
  const bend = Math.min(LONGEST_STRAIGHT, port - SHORTEST_CURVE);
  const middle = x((bend + port) / 2);
  const path = `M${x(MARGIN)} ${y}H${x(bend)}C${middle} ${y} ${middle} ${portY} ${x(port)} ${portY}`;
  // The head sits on the straight part: at the suspect, several would overlap.
  const head = 4 + thickness * 0.7;
  const headX = x(bend - 6) - head / 2;
  const isAddress = name.startsWith("0x");
  const text = (kind, dy, content) =>
    svg("text", { class: kind, x: x(MARGIN + 10), y: y + dy }, content);
  return svg(
    "g",
    { class: `flow ${incoming ? "in" : "out"} ${isAddress ? "" : "rest"}` },
    svg("title", {}, `${name}: ${amount}`),
    svg("path", { class: "arrow", d: path, "stroke-width": thickness }),
    svg("path", { d: `M${headX} ${y - head}l${head * 1.4} ${head}l${-head * 1.4} ${head}z` }),
    svg("circle", { cx: x(MARGIN), cy: y, r: 6 }),
    text("party", -9, isAddress ? shortened(name) : name),
    text("amount", 17, amount),
  );
}

const RELATED_ROW_HEIGHT = 54;
const RELATED_LABEL_WIDTH = 225;
const LONGEST_LINK = 280;

const suspectTokens = new Set(report.findings.flatMap((f) => (f.token ? [f.suspect] : [])));

function drawRelated(related, width) {
  const height = Math.max(RELATED_ROW_HEIGHT * related.length, 2 * (SUSPECT_RADIUS + MARGIN));
  const centre = { x: SUSPECT_RADIUS + 1, y: height / 2 };
  const end = Math.min(width - RELATED_LABEL_WIDTH, centre.x + LONGEST_LINK);
  const label = "The suspect token, on the left, and the tokens that share its holders";
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": label },
    ...related.map((link, place) => drawLink(link, place - (related.length - 1) / 2, centre, end)),
    ...drawSuspect(centre),
  );
}

function drawLink([address, weight, shared, sameCreator], offset, centre, end) {
  const y = centre.y + offset * RELATED_ROW_HEIGHT;
  const portY = centre.y + offset * THICKEST_ARROW;
  const port = centre.x + SUSPECT_RADIUS - 4;
  const bend = Math.max(end - 70, (port + end) / 2);
  const middle = (port + bend) / 2;
  const path = `M${port} ${portY}C${middle} ${portY} ${middle} ${y} ${bend} ${y}H${end}`;
  const isSuspect = suspectTokens.has(address);
  const overlap = [counted(shared, "shared wallet"), ...(sameCreator ? ["same creator"] : [])];
  const text = (kind, x, dy, ...content) => svg("text", { class: kind, x, y: y + dy }, ...content);
  return svg(
    "g",
    { class: `related ${isSuspect ? "flagged" : ""}` },
    svg("title", {}, address),
    svg("path", { d: path, "stroke-width": 1 + (THICKEST_ARROW - 1) * Math.sqrt(weight) }),
    svg("circle", { cx: end, cy: y, r: 7 }),
    text("weight", end - 10, -8, `${Math.round(100 * weight)}%`),
    text(
      "name",
      end + 14,
      -3,
      explorerLink("address", address, shortened(address), svg),
      isSuspect ? svg("tspan", { dx: 8 }, "also a suspect") : "",
    ),
    text("overlap", end + 14, 13, overlap.join(", ")),
  );
}
