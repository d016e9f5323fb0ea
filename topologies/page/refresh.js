// The worker draws the page. This only fetches it again, while somebody can see it.
const REFRESH_MS = 4000;
const PATIENCE_MS = 12000;

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  if (!response.ok || !fresh) throw new Error(response.statusText);
  if (page.querySelector("style").textContent !== document.querySelector("style").textContent) {
    return location.reload(); // The worker is of another version.
  }
  if (!getSelection().isCollapsed) return; // Let them copy it.
  const scrolled = [...document.querySelectorAll(".scrolls")].map((each) => each.scrollLeft);
  document.querySelector("main").replaceWith(fresh);
  fresh.querySelectorAll(".scrolls").forEach((each, at) => (each.scrollLeft = scrolled[at] ?? 0));
}

async function keepFresh() {
  if (!document.hidden) {
    const isLost = await refresh().then(() => false, () => true);
    document.getElementById("lost").hidden = !isLost;
  }
  setTimeout(keepFresh, REFRESH_MS);
}

setTimeout(keepFresh, REFRESH_MS);
