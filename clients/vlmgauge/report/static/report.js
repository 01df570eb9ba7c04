"use strict";

const PLOT = { displayModeBar: false, responsive: true, typesetMath: false };
const CHARTS_DUE_MILLISECONDS = 4000;
let plotly;

// Plotly takes longer to start than all the rest of a report, whose charts are far down. So it
// starts when one comes near, or else a little later, for a reader who prints without scrolling.
async function startPlotly(charts) {
  let observer;
  await new Promise((start) => {
    const near = (entries) => entries.some(({ isIntersecting }) => isIntersecting) && start();
    observer = new IntersectionObserver(near, { rootMargin: "400px" });
    charts.forEach((chart) => observer.observe(chart));
    setTimeout(start, CHARTS_DUE_MILLISECONDS);
  });
  observer.disconnect();
  const { src, text } = document.getElementById("plotly.js");
  await new Promise((onload) => {
    document.body.append(element("script", src ? { src, onload } : { text }));
    if (!src) onload();
  });
}

// A hidden element has no width, so each chart is drawn when it is first shown.
async function drawCharts() {
  const charts = document.querySelectorAll(".chart");
  if (charts.length) await (plotly ??= startPlotly(charts));
  for (const chart of charts) {
    // Together they take seconds, so the page may answer its reader between one and the next.
    if (chart.offsetWidth) await new Promise((next) => setTimeout(next));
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

// Text is only ever added as text.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// The evaluator's answer. Its errors come as JSON, with their cause.
async function ask(address) {
  const response = await fetch(location.origin + address).catch(() => {
    throw new Error("The evaluator does not answer.");
  });
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

// A file holds the previews that its budget had room for. A served page holds none.
const heldPreviews = JSON.parse(document.getElementById("previews")?.textContent ?? "null");
const onSight = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => isIntersecting && fill(target)),
  { rootMargin: "400px" },
);

async function previewsAt(address) {
  if (!address) return { note: "No image" };
  if (heldPreviews) return heldPreviews[address] ?? { note: "Left out of this file, to keep it small" };
  return ask(address).then((response) => response.json(), ({ message }) => ({ note: message }));
}

async function fill(figure) {
  onSight.unobserve(figure);
  const { previews = [], note } = await previewsAt(figure.dataset.address);
  const alt = figure.querySelector("figcaption span").textContent;
  const frames = previews.map(({ src, width, height }) => {
    const image = element("img", { src, alt });
    image.dataset.size = `${width} × ${height}`;
    const marks = figure.querySelector("template")?.content.firstElementChild.cloneNode(true);
    marks?.setAttribute("viewBox", `0 0 ${width} ${height}`);
    const frame = element("button", { type: "button" }, image, marks);
    frame.setAttribute("aria-label", `Enlarge: ${alt}`);
    frame.style.setProperty("--shape", width / height);
    return frame;
  });
  const remark = note && element("span", { className: frames.length ? "hint" : "absent" }, note);
  figure.querySelector(".frames").replaceChildren(...frames, remark ?? "");
}

// The evaluator makes each image anew, so a served page asks only for those that come into view.
function showPictures(within) {
  for (const figure of within.querySelectorAll(".shot")) {
    if (heldPreviews) fill(figure);
    else onSight.observe(figure);
  }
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

document.addEventListener("click", ({ target }) => {
  const tab = target.closest(".tabs button");
  const frame = target.closest(".frames button");
  if (tab) showPanel(tab);
  else if (frame) enlarge(frame.querySelector("img"));
  else target.closest("#zoom")?.close();
});
document.addEventListener("change", ({ target }) => target.closest(".switch") && showPanel(target));
window.addEventListener("hashchange", reveal);
// A reload keeps a list's choice, but not the panel that it showed.
document.querySelectorAll(".switch select").forEach(showPanel);
showPictures(document);
drawCharts();
reveal();
// A served page's live part may bring new charts.
document.addEventListener("refreshed", drawCharts);
