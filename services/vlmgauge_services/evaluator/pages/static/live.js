// Keeps the element #live up to date. The macro in live.html says what its attributes mean.
"use strict";

(() => {
  const SHORTEST_PAUSE_MILLISECONDS = 1500;
  const LONGEST_PAUSE_MILLISECONDS = 10_000;
  const PAUSE_OVER_REQUEST_TIME = 20;
  const PATIENCE_MILLISECONDS = 20_000;

  const live = document.getElementById("live");
  const notice = document.getElementById("notice");
  const { source, edition } = live.dataset;
  let shown = "";
  let following = true;

  async function refresh() {
    const { ok, status, text } = await ask();
    if (ok && text === shown) return tell("");
    const page = new DOMParser().parseFromString(text, "text/html");
    const fresh = ok && page.getElementById("live");
    if (!fresh) {
      // Whatever is not the evaluator's own error page comes from a proxy, or from no one.
      const cause = page.getElementById("cause")?.textContent ?? "The evaluator does not answer.";
      // After a 401, the browser would ask for the password at every turn.
      following = status !== 401;
      return tell(`This page may be out of date. ${cause}`);
    }
    if ((fresh.dataset.edition ?? edition) !== edition) {
      following = false;
      tell("The run has changed. Loading its page…");
      return location.reload();
    }
    shown = text;
    if (page.title) document.title = page.title;
    update(fresh);
    tell("");
  }

  async function ask() {
    try {
      // A relative address is refused if the page's own holds a password.
      const response = await fetch(location.origin + source, {
        headers: { accept: "text/html" },
        signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
      });
      return { ok: response.ok, status: response.status, text: await response.text() };
    } catch {
      return { ok: false, text: "" };
    }
  }

  function update(fresh) {
    const charts = [...live.querySelectorAll(".drawn")];
    matchChildren(live, fresh);
    for (const chart of charts) if (!chart.isConnected) Plotly.purge(chart);
    document.dispatchEvent(new Event("refreshed"));
  }

  // Only the nodes that differ are touched, so the focus, the selection and the scroll stay.
  // A node with an id is found wherever it is among its siblings, and any other only in its place.
  function matchChildren(old, fresh) {
    const wanted = new Set([...fresh.children].map((child) => child.id));
    for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
    const byId = new Map([...old.children].map((child) => [child.id, child]));
    const nodes = [...fresh.childNodes];
    nodes.forEach((node, place) => {
      const there = old.childNodes[place] ?? null;
      const same = node.id ? byId.get(node.id) : !there?.id && there?.nodeName === node.nodeName && there;
      if (!same) return old.insertBefore(node, there);
      // To move a node is to lose the focus or selection in it, so the others move round it.
      const stays = same.contains(document.activeElement) || same.contains(getSelection().anchorNode);
      if (stays) while (old.childNodes[place] !== same) old.append(old.childNodes[place]);
      else if (same !== there) old.insertBefore(same, there);
      match(same, node);
    });
    while (old.childNodes.length > nodes.length) old.lastChild.remove();
  }

  function match(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else if (!old.matches(".plot")) {
      // What Plotly drew is not in the server's HTML. A chart that changes comes under a new id.
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      matchChildren(old, fresh);
    }
  }

  function tell(words) {
    // A screen reader announces every write.
    if (notice.textContent !== words) notice.textContent = words;
  }

  async function follow() {
    const started = performance.now();
    if (!document.hidden) await refresh();
    if (!following) return;
    // A page that is slow to make is asked for less often.
    const pause = (performance.now() - started) * PAUSE_OVER_REQUEST_TIME;
    setTimeout(follow, Math.min(Math.max(pause, SHORTEST_PAUSE_MILLISECONDS), LONGEST_PAUSE_MILLISECONDS));
  }

  setTimeout(follow, live.children.length ? SHORTEST_PAUSE_MILLISECONDS : 0);
})();
