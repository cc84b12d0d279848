/* global addEventListener, document, getSelection, history, innerHeight, location, scrollBy, scrollY, fetch, DOMParser, URL, AbortSignal, setTimeout */
/** Polls the page and patches only what differs, so that the focus, typed text, a selection and open rows are kept. */
const INTERVAL_MS = 2000;
/** A background tab is refreshed too, because its title shows the verdict. */
const HIDDEN_INTERVAL_MS = 20_000;
/** A link that changes one of these leads to another page. Any other changes only the list. */
const PAGE_PARAMETERS = ['site', 'rollout', 'do'];
const [pulse, silent] = [document.querySelector('#pulse'), document.querySelector('#silent')];
let answeredAt = new Date();

const selectedNode = () => (getSelection().isCollapsed ? null : getSelection().anchorNode);

/** A node that is moved loses its selection and the focus. */
const isHeld = (node) => node.contains(selectedNode() ?? document.activeElement);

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
    // The nodes in the way of a held one are put back behind it.
    while (isHeld(child) && node.childNodes[index] !== child) node.childNodes[index].remove();
    if (node.childNodes[index] !== child) node.insertBefore(child, node.childNodes[index] ?? null);
  });
}

const rows = () => [...document.querySelectorAll('#rows > *')];

function update(fresh, isNewList) {
  const open = isNewList ? [] : [...document.querySelectorAll('#rows > [open]')];
  const anchor = open.find((row) => row.getBoundingClientRect().bottom > 0);
  const [focused, top, count] = [document.activeElement, anchor?.getBoundingClientRect().top, rows().length];
  // While a machine is open the rows keep their order, and new ones come last.
  if (anchor)
    fresh.querySelector('#rows').prepend(...rows().flatMap(({ id }) => fresh.getElementById(id) ?? []));
  // Keeps the scroll position when the new list is shorter.
  if (isNewList) document.body.style.minHeight = `${scrollY + innerHeight}px`;
  patch(document.querySelector('main'), fresh.querySelector('main'));
  // What is above the open machine may have grown or shrunk. A reader at the top wants to see that.
  if (anchor?.isConnected && scrollY > 0) scrollBy(0, anchor.getBoundingClientRect().top - top);
  const next = focused.id === 'more' && !focused.isConnected && rows()[count];
  const successor = next && (next.querySelector('summary') ?? next);
  if (focused !== document.activeElement) (successor || focused).focus({ preventScroll: true });
  document.title = fresh.title;
}

function showSilence() {
  const headline = silent.content.firstElementChild.cloneNode(true);
  headline.querySelector('time').textContent = answeredAt.toISOString().slice(11, 19);
  patch(document.querySelector('#headline'), headline);
  document.title = silent.dataset.title;
}

function showPulse(live) {
  const text = live ? 'Live' : 'No answer';
  document.body.classList.toggle('stale', !live);
  pulse.className = `badge ${live ? 'good' : 'bad'}`;
  if (pulse.textContent !== text) pulse.textContent = text;
}

async function fetchPage(url, isNewList) {
  for (const item of isNewList ? [] : document.querySelectorAll('[data-key]'))
    if (item.open || isHeld(item)) url.searchParams.append('open', item.dataset.key);
  const response = await fetch(url, { signal: AbortSignal.timeout(10_000) });
  // The sign-in has ended, a right was taken away, or the site is gone: that is another page.
  if ([401, 403, 404].includes(response.status)) location.reload();
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return new DOMParser().parseFromString(await response.text(), 'text/html');
}

let shownSearch = location.search;
let askedAtMs = 0;
let isAsking = false;

/** One request at a time. If the reader has typed on meanwhile, another follows at once. */
async function refresh() {
  if (isAsking) return;
  [isAsking, askedAtMs] = [true, Date.now()];
  const { href, search } = location;
  const fresh = await fetchPage(new URL(href), search !== shownSearch).catch(() => undefined);
  isAsking = false;
  showPulse(Boolean(fresh));
  if (!fresh) return showSilence();
  update(fresh, search !== shownSearch);
  [shownSearch, answeredAt] = [search, new Date()];
  if (search !== location.search) await refresh();
}

/** After a link, or the browser's Back button. */
function followAddress() {
  const field = document.querySelector('[type=search]');
  if (field) field.value = new URL(location.href).searchParams.get('q') ?? '';
  void refresh();
}

function followLink(event) {
  const link = event.target.closest('main a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const [from, to] = [location.href, link.href].map((href) => new URL(href).searchParams);
  if (PAGE_PARAMETERS.some((name) => from.get(name) !== to.get(name))) return;
  event.preventDefault();
  history.pushState(null, '', link.href);
  followAddress();
}

function searchFor({ target }) {
  if (target.type !== 'search') return;
  // A search looks among all rows, whichever group was picked.
  const url = new URL(location.href);
  for (const name of ['state', 'all', 'done']) url.searchParams.delete(name);
  url.searchParams.set('q', target.value);
  history.replaceState(null, '', url);
  void refresh();
}

document.addEventListener('submit', (event) => {
  const form = event.target;
  // The search has run as it was typed, and a double click must not ask twice.
  if (form.matches('[role=search], .sent')) event.preventDefault();
  if (form.method === 'post') form.classList.add('sent');
});

document.addEventListener('input', ({ target }) => target.closest('.fields')?.classList.add('edited'));

if (silent) {
  document.addEventListener('input', searchFor);
  document.addEventListener('click', followLink);
  addEventListener('popstate', followAddress);
  showPulse(true);
  for (;;) {
    await new Promise((wake) => setTimeout(wake, INTERVAL_MS));
    if (!document.hidden || Date.now() - askedAtMs >= HIDDEN_INTERVAL_MS) await refresh();
  }
}
