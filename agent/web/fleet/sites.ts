/** The first view of the fleet page: every site's verdict, with the problems first. */
import { sentenceOf, type Verdict } from '../../api/verdict.ts';
import { counted, figure } from '../../lib/words.ts';
import type { Page } from '../frame.ts';
import {
  ago,
  badge,
  banner,
  clipped,
  type Content,
  linkTo,
  type Markup,
  markup,
  newBoxesWait,
  type Tone,
  when,
} from '../html.ts';
import { listSection } from '../list.ts';
import { type Term, termsOfBox } from '../search.ts';
import { FLEET } from './frame.ts';
import { type RolloutRow, rolloutsCard } from './rollouts.ts';

export interface SiteRow {
  name: string;
  labels: Record<string, string>;
  connected: boolean;
  /** For a silent site, the concerns are those that it last reported. */
  verdict: Verdict;
  /** By the hub's clock. Absent for a site that has never connected. */
  lastSeen?: string;
  version?: string;
  credentialExpiresAt?: string;
  freeBytes?: number;
  machines: number;
  /** The machines whose condition UpToDate is false. */
  outOfDate: string[];
  /** The MACs of the boxes that ask to boot and are in no PXE. */
  waiting: string[];
  /** Its machines and waiting boxes, for the search. */
  boxes: { name: string; pxe?: string; macs: string[]; address?: string; serial?: string }[];
}

const MAX_CONCERNS = 3;

/** In the order of the list. A silent site usually has only lost its uplink, so it comes after the known faults. */
const STATES = {
  'May not boot': 'bad',
  'Needs attention': 'warn',
  Silent: 'warn',
  Changing: 'busy',
  'Not set up': 'idle',
  Healthy: 'good',
} satisfies Record<string, Tone>;
type State = keyof typeof STATES;

const BY_LEVEL: Record<Verdict['level'], State> = {
  outage: 'May not boot',
  fault: 'Needs attention',
  warning: 'Needs attention',
  notice: 'Changing',
  well: 'Healthy',
};

const stateOf = ({ connected, lastSeen, verdict }: SiteRow): State =>
  connected ? BY_LEVEL[verdict.level] : lastSeen ? 'Silent' : 'Not set up';

/** Kubernetes gives each namespace a label with its name. */
export const labelsOf = ({ labels }: SiteRow): string[] =>
  Object.entries(labels).flatMap(([key, value]) =>
    key === 'kubernetes.io/metadata.name' ? [] : `${key}=${value}`,
  );

const termsOf = (site: SiteRow): Term[] => [
  ['name', site.name],
  ...labelsOf(site).map((label): Term => ['label', label]),
  ...site.boxes.flatMap(({ name, pxe, macs, address, serial }): Term[] => [
    ['machine', pxe && name],
    ...termsOfBox(macs, [address], serial),
  ]),
  ['version', site.version],
  ...site.verdict.concerns.flatMap(({ summary, detail }): Term[] => [
    ['concern', summary],
    ['cause', detail],
  ]),
];

function newsOf({ connected, lastSeen, verdict, waiting }: SiteRow): string {
  if (!lastSeen) return 'its agent has never connected';
  const told = verdict.concerns.filter(({ level }) => level !== 'notice' || verdict.level === 'notice');
  const news = told.slice(0, MAX_CONCERNS).map((concern) => clipped(sentenceOf(concern)));
  const text = news.join('; ') || (waiting.length > 0 ? newBoxesWait(waiting.length) : '');
  return connected ? text : `no heartbeat from its agent${text && `; before that, ${text}`}`;
}

function siteRow(site: SiteRow, matched: Content, now: number): Markup {
  const { name, lastSeen, machines } = site;
  const [state, news] = [stateOf(site), newsOf(site)];
  return markup`<a id="site-${name}" data-key="${name}" class="row ${!news && 'calm'}" href="${linkTo({ site: name })}">
    <b>${name}</b>${badge(STATES[state], state)}<span class="latest">${news}</span>
    ${when(counted(machines, 'machine'))}${when(lastSeen && ago(Date.parse(lastSeen), now))}${matched}
  </a>`;
}

function headline(sites: SiteRow[], rollouts: RolloutRow[]): { title: string; main: Markup } {
  const count = (state: State): number => sites.filter((site) => stateOf(site) === state).length;
  const [down, ill] = [count('May not boot'), count('Needs attention')];
  const [silent, changing] = [count('Silent'), count('Changing')];
  const halted = rollouts.filter(({ phase }) => phase === 'Halted' || phase === 'Invalid');
  const troubled = down + ill + silent;
  function verdict(): [Tone, string] {
    const share = `${figure(troubled)} of ${counted(sites.length, 'site')}`;
    if (troubled) return [down ? 'bad' : 'warn', `${share} ${troubled === 1 ? 'needs' : 'need'} attention`];
    if (halted.length) return ['warn', 'A rollout needs attention'];
    if (changing) return ['busy', 'Changes are under way'];
    return sites.length ? ['good', 'All is well'] : ['idle', 'No site yet'];
  }
  const [tone, title] = verdict();
  const line = (state: State, sites: number, what: string): Content =>
    sites > 0 &&
    markup`<li class="${STATES[state]}"><b><a href="${linkTo({ state })}">${counted(sites, 'site')} ${what}</a></b></li>`;
  const lines = [
    line('May not boot', down, 'where machines may not boot'),
    line('Needs attention', ill, 'serving, with a problem'),
    line('Silent', silent, 'silent'),
    halted.map(
      ({ name, message }) =>
        markup`<li class="bad"><b><a href="${linkTo({ rollout: name })}">Rollout ${name} has stopped</a></b>: ${clipped(message ?? '')}</li>`,
    ),
    line('Changing', changing, 'with changes under way'),
  ];
  const machines = sites.reduce((sum, site) => sum + site.machines, 0);
  const boxes = sites.reduce((sum, site) => sum + site.waiting.length, 0);
  const waiting =
    boxes > 0 &&
    markup` <a href="${linkTo({ state: 'New boxes' })}">${newBoxesWait(boxes)} to be adopted</a>.`;
  return {
    title,
    main: banner(
      tone,
      title,
      markup`<ul>${lines}</ul><p>${counted(machines, 'machine')} at ${counted(sites.length, 'site')}.${waiting}</p>`,
    ),
  };
}

export function sitesPage(
  sites: SiteRow[],
  rollouts: RolloutRow[],
  query: URLSearchParams,
  now: number,
): Page {
  const { title, main } = headline(sites, rollouts);
  const list = listSection(
    {
      noun: 'site',
      items: sites,
      states: STATES,
      stateOf,
      isUrgent: ({ waiting }) => waiting.length > 0,
      traits: {
        'New boxes': { tone: 'busy', has: ({ waiting }) => waiting.length > 0 },
        'Out of date': { tone: 'idle', has: ({ outOfDate }) => outOfDate.length > 0 },
      },
      termsOf,
      placeholder: 'Name, label, MAC, cause',
      columns: ['Site', 'Verdict', 'Cause', 'Size', 'Last seen'],
      row: (site, matched) => siteRow(site, matched, now),
      ifEmpty: markup`Add one with <code>pxelet hub enroll SITE</code>.`,
    },
    query,
  );
  return {
    name: FLEET,
    title,
    main: [main, list, rollouts.length > 0 && markup`<div id="cards">${rolloutsCard(rollouts)}</div>`],
  };
}
