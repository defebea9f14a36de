// Fetches a live page again every few seconds. Everything else works without scripts.
"use strict";

async function refresh(wait) {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  // Replacing the page would take away what a person has selected or tabbed to.
  const inUse = () => main.contains(document.activeElement) || !getSelection().isCollapsed;
  if (wait && !document.hidden && !inUse()) {
    let fresh = null;
    try {
      const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(10000) });
      if (response.ok) fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    } catch {
      // The notice below says so.
    }
    document.getElementById("stale").hidden = fresh !== null;
    if (fresh && !inUse()) main.replaceWith(fresh);
  }
  // The first looks come soon, to show the effect of a repair.
  const next = Math.min(2 * wait || 750, 5000);
  setTimeout(refresh, next, next);
}

refresh(0);
