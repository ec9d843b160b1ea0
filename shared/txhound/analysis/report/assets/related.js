const RELATED_ROW_HEIGHT = 54;
const RELATED_LABEL_WIDTH = 225;
const LONGEST_LINK = 280;

const suspectTokens = new Set(report.cases.filter((c) => c.token).map((c) => c.suspect));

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
  const ties = [counted(shared, "shared wallet"), ...(sameCreator ? ["same creator"] : [])];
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
    text("ties", end + 14, 13, ties.join(", ")),
  );
}
