"use strict";

const PLOT = { displayModeBar: false, responsive: true, typesetMath: false };
const REFRESH_MILLISECONDS = 1500;

// A hidden element has no width, so each chart is drawn when it is first shown.
function drawCharts() {
  for (const chart of document.querySelectorAll(".chart")) {
    if (!chart.offsetWidth) continue;
    const source = chart.querySelector("script");
    if (!source) {
      Plotly.Plots.resize(chart);
      continue;
    }
    source.remove();
    const { data, layout } = JSON.parse(source.textContent);
    Plotly.newPlot(chart, data, layout, PLOT).then(() => {
      chart.on("plotly_click", ({ points: [{ customdata: link }] }) => link && follow(link));
      chart.classList.add("drawn");
    });
  }
}

function follow(link) {
  location.assign(link);
  reveal();
}

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  const folded = target?.closest("details:not([open])");
  if (folded) {
    folded.open = true;
    target.scrollIntoView();
  }
}

function showPanel(control) {
  const section = control.closest(".switch");
  section.querySelectorAll(".panel").forEach((panel, number) => {
    panel.hidden = number !== Number(control.value);
  });
  for (const tab of section.querySelectorAll(".tabs button")) {
    tab.setAttribute("aria-pressed", tab === control);
  }
  drawCharts();
}

function enlarge(image) {
  const dialog = document.getElementById("zoom");
  const large = dialog.querySelector("img");
  // A mask is see-through, and its image goes behind it.
  const mask = image.parentElement.querySelector("image")?.getAttribute("href");
  Object.assign(large, { src: mask ?? image.src, alt: image.alt });
  large.style.background = mask ? `url("${image.src}") center / contain no-repeat` : "";
  dialog.querySelector("p").textContent =
    `${image.alt}. A compressed preview: the checkpoint was given ${image.dataset.size} pixels.`;
  dialog.showModal();
}

// Asks for the page again while it has a live part, and reloads when that part is gone.
async function keepLive() {
  const live = document.getElementById("live");
  try {
    const response = await fetch(location.origin + live.dataset.source);
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("live");
    if (!fresh) return location.reload();
    // Replacing it loses the reader's focus and selection, so only a change does so.
    if (!fresh.isEqualNode(live)) live.replaceWith(fresh);
  } catch {
    live.classList.add("stale");
  }
  setTimeout(keepLive, REFRESH_MILLISECONDS);
}

document.addEventListener("click", ({ target }) => {
  const tab = target.closest(".tabs button");
  const frame = target.closest(".frames button");
  if (tab) showPanel(tab);
  else if (frame) enlarge(frame.querySelector("img"));
  else target.closest("dialog")?.close();
});
document.addEventListener("change", ({ target }) => showPanel(target));
window.addEventListener("hashchange", reveal);
// A reload keeps a list's choice, but not the panel that it showed.
document.querySelectorAll(".switch select").forEach(showPanel);
drawCharts();
reveal();
if (document.getElementById("live")) setTimeout(keepLive, REFRESH_MILLISECONDS);
