/* global document, location, fetch, DOMParser, URL, AbortSignal, setTimeout */
/** Fetches the page again and again, and changes only what differs: focus, typing and open machines stay. */
const INTERVAL_MS = 2000;
const pulse = document.querySelector('#pulse');
let answeredAt = new Date();

function patch(node, fresh) {
  if (!node.attributes) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const { name } of [...node.attributes]) {
    if (name !== 'open' && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }

  const keyOf = (child) => child.id || child.nodeName;
  const spare = [...node.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = spare.findIndex((old) => keyOf(old) === keyOf(child));
    if (index < 0) return child;
    const [old] = spare.splice(index, 1);
    patch(old, child);
    return old;
  });
  for (const old of spare) old.remove();
  children.forEach((child, index) => {
    if (node.childNodes[index] !== child) node.insertBefore(child, node.childNodes[index] ?? null);
  });
}

async function refresh() {
  const url = new URL(location.href);
  for (const row of document.querySelectorAll('details[open], details:focus-within'))
    url.searchParams.append('open', row.dataset.machine);
  const response = await fetch(url, { signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  const fresh = new DOMParser().parseFromString(await response.text(), 'text/html');
  // A row that moves loses the focus.
  const focused = document.activeElement;
  patch(document.querySelector('main'), fresh.querySelector('main'));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = fresh.title;
  answeredAt = new Date();
}

function show(live) {
  const text = live ? 'Live' : `No answer from the agent since ${answeredAt.toISOString().slice(11, 19)} UTC`;
  document.body.classList.toggle('stale', !live);
  pulse.className = `badge ${live ? 'good' : 'bad'}`;
  if (pulse.textContent !== text) pulse.textContent = text;
}

show(true);
for (;;) {
  await new Promise((wake) => setTimeout(wake, INTERVAL_MS));
  if (document.hidden) continue;
  await refresh().then(
    () => show(true),
    () => show(false),
  );
}
