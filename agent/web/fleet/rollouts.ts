/** The rollouts: a card beside the sites, and a page for each with its waves. */
import type { RolloutStatus, SiteCounts, SiteState } from '../../api/rollout.ts';
import { counted, figure } from '../../lib/words.ts';
import type { Page } from '../frame.ts';
import {
  badge,
  banner,
  button,
  card,
  clipped,
  type Content,
  linkTo,
  markup,
  sentence,
  shares,
  type Tone,
  when,
  withCommands,
} from '../html.ts';

export interface RolloutRow extends Partial<RolloutStatus> {
  name: string;
  isPaused: boolean;
  /** The status is of its newest spec. */
  isCurrent: boolean;
}

const PHASES: Record<RolloutStatus['phase'], Tone> = {
  Halted: 'bad',
  Invalid: 'bad',
  Paused: 'warn',
  Progressing: 'busy',
  Undone: 'idle',
  Complete: 'good',
};

/** In the order of a wave's bar. */
const STATES: Record<SiteState, [Tone, string]> = {
  done: ['good', 'done'],
  updating: ['busy', 'updating'],
  failing: ['bad', 'failing'],
  outOfDate: ['warn', 'out of date'],
  leftOut: ['warn', 'left out'],
  silent: ['warn', 'silent'],
  waiting: ['idle', 'waiting'],
};

function progressOf(counts: SiteCounts | undefined): Content[] {
  const parts = Object.entries(STATES).map(([state, [tone, words]]) => ({
    tone,
    words,
    count: counts?.[state as SiteState] ?? 0,
  }));
  return [
    shares(parts),
    parts.flatMap(({ count, words }) => (count ? `${figure(count)} ${words}` : [])).join(' · '),
  ];
}

const phaseOf = ({ phase }: RolloutRow): [Tone, string] => (phase ? [PHASES[phase], phase] : ['idle', 'New']);

export function rolloutsCard(rollouts: RolloutRow[]): Content {
  const items = rollouts
    .toSorted((a, b) => (a.name < b.name ? -1 : 1))
    .map((rollout) => {
      const { name, sites, message } = rollout;
      return {
        name,
        href: linkTo({ rollout: name }),
        aside: badge(...phaseOf(rollout)),
        notes: [...progressOf(sites), message],
      };
    });
  return card({ id: 'rollouts', title: 'Rollouts', items });
}

function controls({ name: rollout, isPaused, phase }: RolloutRow): Content {
  const isStopped = isPaused || phase === 'Halted';
  return markup`<div class="controls">${[
    !isPaused && button('Pause', { rollout, do: 'pause' }),
    isStopped && button('Resume', { rollout, do: 'resume' }),
    button('Undo', { rollout, do: 'undo' }),
  ]}</div>`;
}

export function rolloutPage(rollout: RolloutRow, mayAct: boolean): Page {
  const { name, isCurrent, message = '', revision, machines } = rollout;
  const { wave = 0, waves = [], systems = [], notices = [] } = rollout;
  const [tone, title] = phaseOf(rollout);
  const headline = banner(
    tone,
    title,
    markup`<p>${withCommands(sentence(clipped(message)))}</p>`,
    !isCurrent && markup`<p><code>pxelet hub run</code> has not read the latest spec yet.</p>`,
    mayAct && controls(rollout),
  );
  const wavesCard = card({
    id: 'waves',
    title: revision ? `Waves of revision ${revision}` : 'Waves',
    items: waves.map((counts, index) => ({
      name: `Wave ${index + 1}`,
      aside: when([counted(counts.total, 'site'), index >= wave && ' · not begun']),
      notes: progressOf(counts),
    })),
  });
  const sitesCard = card({
    id: 'notices',
    title: 'Sites that are not done',
    items: notices.map(({ site, state, message }) => ({
      name: site,
      href: linkTo({ site }),
      aside: badge(STATES[state][0], sentence(STATES[state][1])),
      notes: [message],
    })),
  });
  const systemsCard = card({
    id: 'systems',
    title: 'Systems',
    items: systems.map(({ id, image, current, wanted, previous }) => ({
      name: id,
      notes: [
        `image ${image}`,
        `Machines: ${figure(current)} current · ${figure(wanted)} wanted · ${figure(previous)} previous`,
      ],
    })),
    command: `pxelet hub rollout status ${name}`,
  });
  const machinesCard = card({
    id: 'totals',
    title: 'Machines',
    items: machines
      ? [
          {
            name: `${figure(machines.upToDate)} of ${figure(machines.total)} up to date`,
            key: 'machines',
            notes: [
              `${figure(machines.upgrading)} being upgraded in place`,
              `${figure(machines.inPlace)} can be upgraded in place, without a wipe`,
            ],
          },
        ]
      : [],
  });
  return {
    name: `rollout ${name}`,
    title,
    main: markup`${headline}<div class="stack">${wavesCard}${sitesCard}</div><div id="cards">${machinesCard}${systemsCard}</div>`,
  };
}
