/* global document, location, history, scrollBy, fetch, DOMParser, URL, AbortSignal, setTimeout */
/** Fetches the page again and again, and changes only what differs: focus, typing and open machines stay. */
const INTERVAL_MS = 2000;
/** A tab in the background shows its title still. */
const HIDDEN_INTERVAL_MS = 20_000;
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

/** While a machine is open the rows keep their order, and new ones come last. */
function keepOrder(fresh) {
  const rows = fresh.querySelector('#rows');
  rows.prepend(
    ...[...document.querySelectorAll('#rows > *')].flatMap(({ id }) => fresh.getElementById(id) ?? []),
  );
}

function update(fresh, isNewSearch) {
  const open = isNewSearch ? [] : [...document.querySelectorAll('details[open]')];
  const anchor = open.find((row) => row.getBoundingClientRect().bottom > 0);
  const [focused, top] = [document.activeElement, anchor?.getBoundingClientRect().top];
  if (open.length > 0) keepOrder(fresh);
  patch(document.querySelector('main'), fresh.querySelector('main'));
  // What is above the open machine may have grown or shrunk. A reader at the top wants to see that.
  if (anchor?.isConnected && document.documentElement.scrollTop > 0)
    scrollBy(0, anchor.getBoundingClientRect().top - top);
  // A row that moves loses the focus.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = fresh.title;
}

function showSilence() {
  const { content, dataset } = document.querySelector('#silent');
  const headline = content.firstElementChild.cloneNode(true);
  headline.querySelector('time').textContent = answeredAt.toISOString().slice(11, 19);
  patch(document.querySelector('#headline'), headline);
  document.title = dataset.title;
}

function showPulse(live) {
  const text = live ? 'Live' : 'No answer';
  document.body.classList.toggle('stale', !live);
  pulse.className = `badge ${live ? 'good' : 'bad'}`;
  if (pulse.textContent !== text) pulse.textContent = text;
}

async function fetchPage(url) {
  for (const row of document.querySelectorAll('details[open], details:focus-within'))
    url.searchParams.append('open', row.dataset.machine);
  const response = await fetch(url, { signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return new DOMParser().parseFromString(await response.text(), 'text/html');
}

let shownHref = location.href;
let askedAtMs = 0;
let isAsking = false;

/** One request at a time. If the reader has typed on meanwhile, another follows at once. */
async function refresh() {
  if (isAsking) return;
  [isAsking, askedAtMs] = [true, Date.now()];
  const { href } = location;
  const fresh = await fetchPage(new URL(href)).catch(() => undefined);
  isAsking = false;
  showPulse(Boolean(fresh));
  if (!fresh) return showSilence();
  update(fresh, href !== shownHref);
  [shownHref, answeredAt] = [href, new Date()];
  if (href !== location.href) await refresh();
}

document.addEventListener('input', ({ target }) => {
  // A search looks among all machines, whichever group was picked.
  const url = new URL(location.pathname, location.href);
  url.searchParams.set('q', target.value);
  history.replaceState(null, '', url);
  void refresh();
});

showPulse(true);
for (;;) {
  await new Promise((wake) => setTimeout(wake, INTERVAL_MS));
  if (!document.hidden || Date.now() - askedAtMs >= HIDDEN_INTERVAL_MS) await refresh();
}
