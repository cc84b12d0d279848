/** The status page. The agent renders it whole, so it reads without scripts too; the script only keeps it fresh. */
import { hostname } from 'node:os';
import { NO_ANSWER } from '../../../api/verdict.ts';
import type { Site } from '../../../site/site.ts';
import type { Snapshot } from '../snapshot.ts';
import { conflictsCard, discoveredCard, downloadsCard, linksCard, pxesCard } from './cards.ts';
import { headline } from './headline.ts';
import { markup } from './html.ts';
import icon from './icon.svg' with { type: 'text' };
import script from './live.browser.js' with { type: 'text' };
import machinesStyle from './machines.css' with { type: 'text' };
import { machinesSection } from './machines.ts';
import { searchOf } from './search.ts';
import style from './style.css' with { type: 'text' };

export const FILES = new Map([
  ['/style.css', { type: 'text/css', body: style + machinesStyle }],
  ['/live.js', { type: 'text/javascript', body: script }],
  ['/icon.svg', { type: 'image/svg+xml', body: icon }],
]);

export function renderPage(
  site: Pick<Site, 'config' | 'machines' | 'store'>,
  snapshot: Snapshot,
  query: URLSearchParams,
): string {
  const name = site.config().hub?.site ?? hostname();
  const cards = [conflictsCard, discoveredCard, downloadsCard, linksCard, pxesCard];
  return markup`<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <meta name="viewport" content="width=device-width, initial-scale=1">
    <title>${name}: ${snapshot.status.verdict.title}</title>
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
      ${headline(snapshot)}
      ${machinesSection(site, snapshot, query)}
      <div id="cards">${cards.map((card) => card(snapshot, searchOf(query)))}</div>
    </main>
    <template id="silent" data-title="${name}: ${NO_ANSWER}">
      <section id="headline" class="bad" aria-live="polite">
        <h1>${NO_ANSWER}</h1>
        <p>What this page shows is from <time></time> UTC. Check that the agent's computer is on and connected, then run <code>pxelet doctor</code> on it.</p>
      </section>
    </template>
    <footer>This page only shows; changes are made with the <code>pxelet</code> command. Times are in UTC.</footer>
  </body>
</html>`.source;
}
