/** A site, as the agent's page and the fleet's both show it: its verdict, its machines, and the cards beside them. */
import type { Concern, Verdict } from '../api/verdict.ts';
import { counted } from '../lib/words.ts';
import { conflictsCard, discoveredCard, downloadsCard, pxesCard } from './cards.ts';
import type { Page } from './frame.ts';
import {
  banner,
  clipped,
  type Content,
  linkTo,
  type Markup,
  markup,
  newBoxesWait,
  sentence,
  type Tone,
  withCommands,
} from './html.ts';
import { GROUP_TONES, machinesSection } from './machines.ts';
import type { SiteModel } from './model.ts';

const MAX_CONCERNS = 6;

const TONES: Record<Verdict['level'], Tone> = {
  outage: 'bad',
  fault: 'warn',
  warning: 'warn',
  notice: 'busy',
  well: 'good',
};

/** What only one of the two pages knows: a remark under the verdict, and further cards. */
interface Own {
  remark?: Content;
  cards: Content;
}

export function sitePage(name: string, site: SiteModel, query: URLSearchParams, own: Own): Page {
  const cards = [
    conflictsCard(site),
    discoveredCard(site, query),
    downloadsCard(site),
    own.cards,
    pxesCard(site),
  ];
  const main = [
    headline(site, query, own.remark),
    machinesSection(site, query),
    markup`<div id="cards">${cards}</div>`,
  ];
  return { name, title: site.verdict.title, main };
}

function headline(
  { verdict, machines, boxes, flag }: SiteModel,
  query: URLSearchParams,
  remark: Content,
): Markup {
  const { level, title, concerns } = verdict;
  // Those of machines are few, and a wipe must never be among the ones that are left out.
  const shown = concerns.filter(({ check }, index) => index < MAX_CONCERNS || check === 'machines');
  const more = concerns.length - shown.length;
  return banner(
    TONES[level],
    title,
    remark,
    markup`<ul>${shown.map((concern) => line(concern, query.get('site')))}</ul>`,
    more > 0 && markup`<p>And ${more} more: <code>pxelet status${flag}</code></p>`,
    level === 'well' &&
      markup`<p>Serving ${counted(machines.length, 'machine')}. No install is asked for.</p>`,
    boxes.length > 0 &&
      !concerns.some(isAboutBoxes) &&
      markup`<p><a href="#discovered">${newBoxesWait(boxes.length)} to be adopted</a>.</p>`,
  );
}

/** Every other concern of this check names a group of machines. */
const isAboutBoxes = ({ check, subject }: Concern): boolean => check === 'machines' && !subject;

function line(concern: Concern, site: string | null): Markup {
  const { level, check, subject = '', summary, detail, fix } = concern;
  if (isAboutBoxes(concern))
    return markup`<li class="${TONES[level]}"><b><a href="#discovered">${summary}</a></b></li>`;
  const more = detail && markup`: <span>${clipped(detail)}</span>`;
  const tone = check === 'machines' && GROUP_TONES.get(subject);
  if (tone)
    return markup`<li class="${tone}"><b><a href="${linkTo({ site, state: subject })}">${summary}</a></b>${more}</li>`;
  return markup`<li class="${TONES[level]}"><b>${summary}</b>${more}
    ${fix && markup`<span class="fix">${withCommands(sentence(fix))}.</span>`}</li>`;
}
