"use strict";

// Lists, filters and opens a report's items. A view is what the address holds after "#cells?".
// It uses `element`, `ask` and `showPictures` of report.js.

const NONE = -1;
const PREFIX = "#cells?";
const TYPING_MILLISECONDS = 120;
const LONGEST_TEXT = 300;

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).text();
}

// For a served page: the evaluator lists the cells, a page at a time.
function servedCells(run, legend) {
  const json = async (path, view) => (await ask(`${run}/${path}?${view}&legend=${legend.digest}`)).json();
  return {
    listing: (view) => json("cells", view),
    ids: (view) => json("ids", view),
    item: async (id) => (await ask(`${run}/item?${new URLSearchParams({ id })}`)).text(),
  };
}

// For a file: the same from the index that it holds. explorer/listing.py gives the same answers.
async function heldCells(held, legend) {
  const index = JSON.parse(await unpack(held.index));
  const kinds = legend.outcomes.length;

  function choice(view, name, values) {
    const value = view.get(name);
    if (value && !values.includes(value)) throw new Error(`This report has no ${name} '${value}'.`);
    return value ? values.indexOf(value) : null;
  }

  function matching(view, reference) {
    let rows = [];
    index.outcome[reference].forEach((outcome, row) => outcome !== NONE && rows.push(row));
    for (const [name, { values }] of Object.entries(legend.facets)) {
      const place = choice(view, name, values);
      const column = name === "behaviour" ? index[name][legend.references[reference].side] : index[name];
      if (place !== null) rows = rows.filter((row) => column[row] === place);
    }
    const needle = view.get("search")?.trim().toLowerCase();
    if (!needle) return rows;
    const holding = (texts) => texts.map((text) => text.toLowerCase().includes(needle));
    const [ids, questions, keywords, texts] = [index.ids, index.questions, index.keywords, index.texts].map(holding);
    const columns = [...index.said, ...index.rationale];
    return rows.filter((row) => {
      const item = index.item[row];
      return ids[item] || questions[item] || keywords[item] || columns.some((one) => texts[one[row]]);
    });
  }

  function select(view) {
    const reference = choice(view, "against", legend.references.map(({ name }) => name)) ?? 0;
    const [outcome, all] = [index.outcome[reference], matching(view, reference)];
    const wanted = choice(view, "outcome", legend.outcomes);
    const sign = [1, -1, 0][choice(view, "sort", ["harm", "gain", "id"]) ?? 0];
    const rows = wanted === null ? all : all.filter((row) => outcome[row] === wanted);
    return { outcome, all, rows, harm: (row) => sign * index.harm[reference][row] };
  }

  function counted(rows, outcome) {
    const counts = legend.outcomes.map(() => [0, 0]);
    const lastItem = legend.outcomes.map(() => NONE);
    for (const row of rows) {
      const kind = outcome[row];
      if (lastItem[kind] !== index.item[row]) counts[kind][0]++;
      counts[kind][1]++;
      lastItem[kind] = index.item[row];
    }
    return Object.fromEntries(legend.outcomes.map((name, kind) => [name, counts[kind]]));
  }

  function entry({ start, end, row }, rows, outcome) {
    const answers = (row) => legend.roles.map((_, side) => [
      index.texts[index.said[side][row]] ?? null,
      index.texts[index.confidence[side][row]] ?? null,
      index.right[side][row],
    ]);
    const cells = Array(kinds).fill(0);
    for (let place = start; place < end; place++) cells[outcome[rows[place]]]++;
    const places = ["corruption", "severity", "category", "mode", "rotation"];
    return {
      id: index.ids[index.item[row]],
      question: index.questions[index.item[row]],
      cells,
      ...Object.fromEntries(places.map((name) => [name, index[name][row]])),
      answers: answers(row),
      clean: index.clean[row] === NONE ? null : answers(index.clean[row]),
    };
  }

  return {
    async listing(view) {
      const page = view.get("page") || "1";
      if (!/^0*[1-9]\d{0,8}$/.test(page)) throw new Error(`The page is a number from 1, not '${page}'.`);
      const { outcome, all, rows, harm } = select(view);
      const byCell = choice(view, "list", ["items", "cells"]) === 1;
      const groups = [];
      rows.forEach((row, place) => {
        const isNew = byCell || !place || index.item[row] !== index.item[rows[place - 1]];
        if (isNew) groups.push({ start: place, end: place, row, worst: harm(row), total: 0 });
        const group = groups.at(-1);
        group.end++;
        group.total += Math.max(harm(row), 0);
        if (harm(row) > group.worst) [group.row, group.worst] = [row, harm(row)];
      });
      groups.sort((one, other) => (other.total || other.worst) - (one.total || one.worst));
      const shown = groups.slice((page - 1) * legend.page_size, page * legend.page_size);
      return {
        counts: counted(all, outcome),
        total: groups.length,
        entries: shown.map((group) => entry(group, rows, outcome)),
      };
    },
    ids: async (view) => [...new Set(select(view).rows.map((row) => index.ids[index.item[row]]))],
    async item(id) {
      if (!index.ids.includes(id)) throw new Error(`This report has no item '${id}'.`);
      return unpack(held.items[index.ids.indexOf(id)]);
    },
  };
}

function explore(section) {
  const part = (id) => document.getElementById(id);
  const legend = JSON.parse(part("legend").textContent);
  const [form, dialog] = [part("filters"), part("item")];
  const source = Promise.resolve(
    section.dataset.run ? servedCells(section.dataset.run, legend) : heldCells(JSON.parse(part("held").textContent), legend),
  );
  const number = (count) => count.toLocaleString("en");
  const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
  const clip = (text) => (text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}…` : text);
  let view = new URLSearchParams();
  let listed = { query: null, entries: [], total: 0 };
  let opened = null;
  let showing = Promise.resolve();

  // The view with some of its parts changed. An empty value removes a part.
  function changed(changes, from = view) {
    const next = new URLSearchParams(from);
    for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
    return next;
  }

  const listView = () => changed({ item: "", cell: "" });
  const pageNumber = () => Number(view.get("page") || 1);
  const reference = () => legend.references.find(({ name }) => name === view.get("against")) ?? legend.references[0];
  const valueOf = (entry, name, list = "values") => legend.facets[name][list][entry[name]];

  // As `cell_name` in phrasing.py spells it.
  function opening(entry) {
    const condition = [valueOf(entry, "corruption"), valueOf(entry, "severity")].filter(Boolean).join(":");
    return { item: entry.id, cell: `${condition}/${valueOf(entry, "mode")}/${entry.rotation}` };
  }

  function answerLine(title, [said, confidence, right]) {
    const mark = { 1: "mark yes", 0: "mark no" }[right] ?? "";
    return element("span", { className: "said" },
      element("small", {}, title), " ",
      element("bdi", { className: mark }, clip(said ?? "No such cell")), " ",
      confidence && element("small", {}, confidence));
  }

  function entryView(entry) {
    const { side, against_clean: againstClean, outcomes } = reference();
    const titled = (role) => (role === "alone" ? "Answer" : role[0].toUpperCase() + role.slice(1));
    let answers = legend.roles.map((role, place) => answerLine(titled(role), entry.answers[place]));
    if (againstClean) {
      answers = entry.clean
        ? [answerLine("Clean", entry.clean[side]), answerLine("Corrupted", entry.answers[side])]
        : [answers[side]];
    }
    const where = [
      valueOf(entry, "corruption", "labels") + (entry.severity === NONE ? "" : `, severity ${valueOf(entry, "severity")}`),
      legend.facets.mode.values.length > 1 && valueOf(entry, "mode", "labels"),
      entry.rotation && `rotation ${entry.rotation}`,
      entry.question && entry.id,
      valueOf(entry, "category"),
    ];
    const tallies = legend.outcomes.map((name, kind) => entry.cells[kind] &&
      element("span", { className: `tally ${name}` }, outcomes[name], entry.cells[kind] > 1 && ` ×${entry.cells[kind]}`));
    return element("li", {}, element("a", { href: PREFIX + changed(opening(entry)) },
      element("span", {},
        element("span", { className: "asked", dir: "auto" }, clip(entry.question || entry.id)),
        element("small", { className: "said" }, where.filter(Boolean).map(clip).join(" · "))),
      element("span", {}, ...answers),
      element("span", { className: "tallies" }, ...tallies)));
  }

  function showCounts(counts) {
    for (const name of legend.outcomes) {
      const [items, cells] = counts[name] ?? [0, 0];
      const label = form.querySelector(`.${name}`);
      // Either of these two is read beside the other, even where it is 0.
      const isPair = ["broke", "mended"].includes(name) && (counts.broke?.[0] || counts.mended?.[0]);
      label.hidden = !(items || isPair || view.get("outcome") === name);
      label.lastElementChild.replaceChildren(
        `${reference().outcomes[name]} `, element("b", {}, number(items)),
        cells > items ? element("small", {}, ` in ${plural(cells, "cell")}`) : "");
    }
  }

  async function showList() {
    const query = listView();
    if (`${query}` === listed.query) return;
    for (const field of form.querySelectorAll("select, [type=search]")) {
      const value = query.get(field.name) ?? field.options?.[0].value ?? "";
      if (field.value !== value && field !== typing) field.value = value;
    }
    for (const radio of form.elements.outcome) radio.checked = radio.value === (query.get("outcome") ?? "");
    part("reference").textContent = `${reference().about} An item counts under each outcome that a cell of it has.`;
    part("reset").hidden = !`${query}`;
    const found = await (await source).listing(query).catch(({ message }) => ({ message }));
    const { message, counts = {}, total = 0, entries = [] } = found;
    listed = { query: message ? null : `${query}`, entries, total };
    const pages = Math.ceil(total / legend.page_size);
    showCounts(counts);
    part("found").textContent = message ?? plural(total, query.get("list") === "cells" ? "cell" : "item");
    part("found").className = message ? "fault" : "";
    part("entries").replaceChildren(...entries.map(entryView));
    part("entries").scrollTop = 0;
    part("export").hidden = !total;
    part("pager").hidden = pages < 2 && pageNumber() === 1;
    showSteps(part("pager"), `Page ${number(pageNumber())} of ${number(pages)}`, pageNumber() > 1, pageNumber() < pages);
  }

  // A button that is disabled outright would lose the keyboard's focus.
  function showSteps(toolbar, words, ...enabled) {
    toolbar.querySelector("p").textContent = words;
    toolbar.querySelectorAll("[value]").forEach((button, n) => button.setAttribute("aria-disabled", !enabled[n]));
  }

  // The opened item's place in the whole list, from 0. NONE if it is not on this page.
  function place() {
    const isCell = (entry) => view.get("list") !== "cells" || opening(entry).cell === view.get("cell");
    const found = listed.entries.findIndex((entry) => entry.id === view.get("item") && isCell(entry));
    return found === NONE ? NONE : found + (pageNumber() - 1) * legend.page_size;
  }

  async function showItem() {
    const [id, holder] = [view.get("item"), part("opened")];
    if (!id) return dialog.close();
    if (id !== opened) {
      try {
        // The markup is the report's own, in which users' text has been escaped.
        holder.innerHTML = await (await source).item(id);
        opened = id;
      } catch ({ message }) {
        holder.replaceChildren(element("p", { className: "caveat" }, message));
        opened = null;
      }
      showPictures(holder);
    }
    const at = place();
    const words = at === NONE ? "" : `${number(at + 1)} of ${number(listed.total)}`;
    showSteps(dialog.firstElementChild, words, at > 0, at !== NONE && at + 1 < listed.total);
    const cells = [...holder.querySelectorAll("[data-cell]")];
    const chosen = cells.find((cell) => cell.dataset.cell === view.get("cell")) ?? cells[0];
    const picker = holder.querySelector("select");
    if (chosen?.dataset.corruption) picker.value = chosen.dataset.corruption;
    for (const cell of cells) {
      cell.hidden = !["", picker.value].includes(cell.dataset.corruption);
      cell.open = cell.classList.toggle("chosen", cell.dataset.cell === chosen.dataset.cell);
    }
    if (!dialog.open) dialog.showModal();
    if (document.activeElement !== picker) dialog.scrollTop = 0;
    if (document.activeElement !== picker) chosen?.scrollIntoView({ block: "nearest" });
  }

  // One showing at a time, each of the latest view, so that a slow answer never covers a newer one.
  let latest = view;
  function show(next) {
    latest = next;
    section.setAttribute("aria-busy", true);
    showing = showing.then(async () => {
      if (next !== latest) return;
      view = next;
      await showList();
      await showItem();
    }).catch(({ message }) => (part("found").textContent = message)).finally(() => {
      section.setAttribute("aria-busy", next !== latest);
    });
    return showing;
  }

  function go(changes, remember = "pushState") {
    const next = changed(changes, latest);
    history[remember](null, "", PREFIX + next);
    return show(next);
  }

  function followAddress() {
    if (!location.hash.startsWith(PREFIX)) return show(changed({ item: "", cell: "" }, latest));
    const next = new URLSearchParams(location.hash.slice(PREFIX.length));
    if (!next.has("item") && !dialog.open) {
      section.scrollIntoView();
      section.querySelector("h2").focus({ preventScroll: true });
    }
    return show(next);
  }

  async function step(by) {
    const to = place() + by;
    if (place() === NONE || to < 0 || to >= listed.total) return;
    const page = Math.floor(to / legend.page_size) + 1;
    if (page !== pageNumber()) await go({ page }, "replaceState");
    go(opening(listed.entries[to % legend.page_size]), "replaceState");
  }

  async function exportItems() {
    const ids = await (await source).ids(listView());
    const excerpt = { excerpt_of: legend.dataset_name, dataset: legend.dataset, ids };
    const file = new Blob([JSON.stringify(excerpt, null, 1)], { type: "application/json" });
    element("a", { href: URL.createObjectURL(file), download: "excerpt.json" }).click();
    part("exported").hidden = false;
  }

  let typing = null;
  let pause;
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target.type !== "search") return go({ [target.name]: target.value, page: "" });
    typing = target;
    clearTimeout(pause);
    pause = setTimeout(async () => {
      const shown = target.value;
      await go({ search: shown, page: "" }, latest.has("search") ? "replaceState" : "pushState");
      if (shown === target.value) typing = null;
    }, TYPING_MILLISECONDS);
  });
  part("export").addEventListener("click", () => {
    exportItems().catch(({ message }) => (part("found").textContent = message));
  });
  part("pager").addEventListener("click", ({ target }) => {
    if (target.getAttribute("aria-disabled") === "false") go({ page: pageNumber() + Number(target.value) });
  });
  dialog.firstElementChild.addEventListener("click", ({ target }) => {
    if (target.matches(".close")) dialog.close();
    else if (target.value) step(Number(target.value));
  });
  dialog.addEventListener("keydown", ({ key, target, altKey, metaKey }) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (by && !altKey && !metaKey && !target.matches("select")) step(by);
  });
  dialog.addEventListener("change", ({ target }) => {
    const first = [...dialog.querySelectorAll("[data-cell]")].find((cell) => cell.dataset.corruption === target.value);
    go({ cell: first.dataset.cell }, "replaceState");
  });
  dialog.addEventListener("close", () => latest.has("item") && !dialog.open && go({ item: "", cell: "" }));
  // A link to the view that the address already holds brings no event of its own.
  document.addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && followAddress());
  window.addEventListener("hashchange", followAddress);
  followAddress();
}

if (document.getElementById("cells")) explore(document.getElementById("cells"));
