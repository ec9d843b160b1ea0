// The data of the report, and what the shared scripts need to know of this page.
const report = JSON.parse(document.getElementById("report").textContent);

const page = {
  explorer: report.links,
  addressLink: (address, ...content) => explorerLink("address", address, content),
};

function kindTag(finding) {
  const [mostSevere, ...others] = finding.detectors;
  const name = mostSevere.replace(/^address-|-exploit$/, "") + (others.length ? " +" : "");
  const tag = html("span", { class: "kind" }, finding.token ? "token" : name);
  return finding.token || finding.incident ? tag : "";
}
