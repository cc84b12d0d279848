/** The status page. The agent renders it whole, so it reads without scripts too; the script only keeps it fresh. */
import { hostname } from 'node:os';
import type { Site } from '../../../site/site.ts';
import type { Snapshot } from '../snapshot.ts';
import { conflictsCard, discoveredCard, downloadsCard, linksCard, pxesCard } from './cards.ts';
import { headlineOf } from './headline.ts';
import { markup } from './html.ts';
import icon from './icon.svg' with { type: 'text' };
import script from './live.browser.js' with { type: 'text' };
import machinesStyle from './machines.css' with { type: 'text' };
import { machinesSection } from './machines.ts';
import style from './style.css' with { type: 'text' };

export const FILES = new Map([
  ['/style.css', { type: 'text/css', body: style + machinesStyle }],
  ['/live.js', { type: 'text/javascript', body: script }],
  ['/icon.svg', { type: 'image/svg+xml', body: icon }],
]);

export function renderPage(
  site: Pick<Site, 'config' | 'machines'>,
  snapshot: Snapshot,
  query: URLSearchParams,
): string {
  const name = site.config().hub?.site ?? hostname();
  const { tone, title, details } = headlineOf(snapshot);
  const cards = [conflictsCard, linksCard, pxesCard, downloadsCard, discoveredCard];
  return markup`<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <meta name="viewport" content="width=device-width, initial-scale=1">
    <title>${name}: ${title}</title>
    <link rel="icon" href="icon.svg">
    <link rel="stylesheet" href="style.css">
    <script type="module" src="live.js"></script>
  </head>
  <body>
    <header>
      <img src="icon.svg" alt="" width="24" height="24"><b>pxelet</b><span class="site">${name}</span>
      <span id="pulse" role="status"></span>
    </header>
    <main>
      <section id="headline" class="${tone}" aria-live="polite">
        <h1>${title}</h1>
        <ul>${details.map((detail) => markup`<li>${detail}</li>`)}</ul>
      </section>
      ${machinesSection(snapshot, query, (machine) => site.machines.timeline.recent(machine))}
      <div id="cards">${cards.map((card) => card(snapshot))}</div>
    </main>
    <footer>This page only shows; changes are made with the <code>pxelet</code> command. Times are in UTC.</footer>
  </body>
</html>`.source;
}
