/** The top of the page: the site's verdict, and what to do about it. */
import type { Concern, Verdict } from '../../../api/verdict.ts';
import { counted, figure } from '../../../lib/words.ts';
import type { Snapshot } from '../snapshot.ts';
import { clipped, markup, type Markup, sentence, type Tone, withCommands } from './html.ts';
import { groupLink, GROUPS } from './machines.ts';

const MAX_CONCERNS = 6;

const TONES: Record<Verdict['level'], Tone> = {
  outage: 'bad',
  fault: 'warn',
  warning: 'warn',
  notice: 'busy',
  well: 'good',
};

export function headline({ status, machines, discovered }: Snapshot): Markup {
  const { level, title, concerns } = status.verdict;
  // Those of machines are few, and a wipe must never be among the ones that are left out.
  const shown = concerns.filter(({ check }, index) => index < MAX_CONCERNS || check === 'machines');
  const more = concerns.length - shown.length;
  return markup`<section id="headline" class="${TONES[level]}" aria-live="polite">
    <h1>${title}</h1>
    <ul>${shown.map(line)}</ul>
    ${more > 0 && markup`<p>And ${more} more: <code>pxelet status</code></p>`}
    ${level === 'well' && markup`<p>Serving ${counted(machines.length, 'machine')}. No install is asked for.</p>`}
    ${discovered.length > 0 && markup`<p><a href="#discovered">${figure(discovered.length)} new ${discovered.length === 1 ? 'box waits' : 'boxes wait'} to be adopted</a>.</p>`}
  </section>`;
}

function line({ level, check, subject = '', summary, detail, fix }: Concern): Markup {
  const more = detail && markup`: <span>${clipped(detail)}</span>`;
  const group = check === 'machines' && GROUPS.get(subject);
  if (group)
    return markup`<li class="${group.tone}"><b><a href="${groupLink(subject)}">${summary}</a></b>${more}</li>`;
  return markup`<li class="${TONES[level]}"><b>${summary}</b>${more}
    ${fix && markup`<span class="fix">${withCommands(sentence(fix))}.</span>`}</li>`;
}
