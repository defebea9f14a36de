// Keeps a live page fresh, or says why it is not. Everything else works without scripts.
"use strict";

const byId = (id) => document.getElementById(id);
const isLive = () => document.querySelector("main[data-live]") !== null;

let pointerIsDown = false;
let submitted = false;
let fetching = false;
let timer;

// Replacing the page would take away what a person has selected or is typing.
function inUse() {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && selection.containsNode(byId("page"), true);
  const typing = (input) => input === document.activeElement || input.value !== input.defaultValue;
  return selecting || [...document.querySelectorAll("main input")].some(typing);
}

// Returns the page as it is now. A server's failure does not replace what is shown, but is thrown.
async function fetchPage() {
  const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(20000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("page");
  if (!fresh || response.status >= 500) {
    throw new Error(fresh?.querySelector("#error")?.textContent ?? `The server answered ${response.status}.`);
  }
  return fresh;
}

// Keeps the focus on the link or button that had it, if that is still there, and each block's scroll position.
function show(fresh) {
  const controls = (page) => [...page.querySelectorAll("a, button")];
  const identity = (control) => control.id || control.getAttribute("href") || control.textContent;
  const old = byId("page");
  const focused = controls(old).find((control) => control === document.activeElement);
  const scrolled = [...old.querySelectorAll("pre")].map((block) => block.scrollTop);
  old.replaceWith(fresh);
  document.title = fresh.dataset.title;
  fresh.querySelectorAll("pre").forEach((block, i) => (block.scrollTop = scrolled[i] ?? 0));
  if (focused) controls(fresh).find((control) => identity(control) === identity(focused))?.focus({ preventScroll: true });
}

async function refresh(waited) {
  if (fetching || !isLive()) return;
  clearTimeout(timer);
  const began = performance.now();
  byId("paused").hidden = !inUse();
  if (!document.hidden && !submitted && !inUse()) {
    fetching = true;
    try {
      const fresh = await fetchPage();
      if (!inUse() && !pointerIsDown && !submitted) show(fresh);
      byId("stale").hidden = true;
    } catch (failure) {
      byId("stale-cause").textContent = failure.message;
      byId("stale").hidden = false;
    }
    fetching = false;
  }
  // The first looks come soon, to show the effect of a repair. A costly page, such as a search, is fetched less often.
  const next = Math.min(2 * waited, 5000);
  timer = setTimeout(refresh, Math.max(next, Math.min(5 * (performance.now() - began), 30000)), next);
}

addEventListener("pointerdown", (event) => (pointerIsDown = event.button === 0));
for (const end of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(end, () => (pointerIsDown = false));
document.addEventListener("visibilitychange", () => refresh(750));
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  // The server answers a repeat as it did the first, but the repeat might reach another process.
  if (submitted) event.preventDefault();
  submitted = true;
  setTimeout(() => (submitted = false), 10000); // the person may have stopped the page from loading
});
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload(); // Back has brought a page from before a repair
});

timer = setTimeout(refresh, 750, 750);
