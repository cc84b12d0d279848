/** The machines: a count for each phase, and a bounded list with the problems first. */
import { describeBox, summarizeDisks } from '../../../api/hardware.ts';
import { illnessOf, summaryOf } from '../../../api/machine.ts';
import { isWarning } from '../../../site/machines/timeline.ts';
import type { Step } from '../../../site/store/steps.ts';
import type { MachineRow, Snapshot } from '../snapshot.ts';
import {
  ago,
  badge,
  clipped,
  type Content,
  counted,
  figure,
  markup,
  type Markup,
  type Tone,
} from './html.ts';

const MAX_ROWS = 50;
const MAX_STEPS = 20;

/** In the order of the list. A problem is shown in place of the phase. */
const TONES = {
  Failed: 'bad',
  Unhealthy: 'bad',
  Halted: 'warn',
  Stalled: 'warn',
  Installing: 'busy',
  Pending: 'idle',
  Installed: 'good',
  Booted: 'good',
  Ready: 'good',
  Discovered: 'idle',
} satisfies Record<MachineRow['phase'] | 'Unhealthy' | 'Halted' | 'Stalled', Tone>;

type State = keyof typeof TONES;
const STATES = Object.keys(TONES) as State[];

export function stateOf(machine: MachineRow): State {
  if (machine.phase === 'Failed') return 'Failed';
  if (machine.halted) return 'Halted';
  if (machine.stall) return 'Stalled';
  return illnessOf(machine) ? 'Unhealthy' : machine.phase;
}

/** The query holds `q`, a search; `state`; and `open`, the machines that the reader has open, which stay listed. */
export function machinesSection(
  { machines, at }: Snapshot,
  query: URLSearchParams,
  stepsOf: (machine: string) => Step[],
): Markup {
  const [search, chosen] = [(query.get('q') ?? '').trim(), query.get('state') ?? ''];
  const open = new Set(query.getAll('open').slice(0, MAX_ROWS));
  const groups = new Map(STATES.map((state) => [state, [] as MachineRow[]]));
  for (const machine of machines.filter(matcher(search))) groups.get(stateOf(machine))?.push(machine);

  const listed = [...groups].flatMap(([state, rows]) =>
    !chosen || state === chosen ? rows : rows.filter(({ name }) => open.has(name)),
  );
  const shown = listed.filter(({ name }, index) => index < MAX_ROWS || open.has(name));
  const tile = (state: State | '', count: number): Markup =>
    markup`<a id="state-${state}" class="tile ${state && TONES[state]}" aria-current="${String(state === chosen)}"
      href="?${new URLSearchParams({ state, q: search }).toString()}"><b>${figure(count)}</b> ${state || 'All'}</a>`;

  return markup`<section class="card" id="machines" aria-labelledby="machines-title">
    <div class="line">
      <h2 id="machines-title">Machines</h2>
      <form role="search">
        <input type="hidden" name="state" value="${chosen}">
        <input type="search" name="q" value="${search}" aria-label="Find a machine" placeholder="Name, MAC, address or PXE">
      </form>
    </div>
    <nav class="tiles" aria-label="Machines by phase">
      ${tile('', [...groups.values()].flat().length)}
      ${[...groups].map(([state, rows]) => (rows.length > 0 || state === chosen) && tile(state, rows.length))}
    </nav>
    <div id="rows">${shown.map((machine) => row(machine, stepsOf(machine.name), at))}</div>
    ${footnote(machines.length, listed.length, shown.length)}
  </section>`;
}

function matcher(search: string): (machine: MachineRow) => boolean {
  const wanted = search.toLowerCase();
  // A MAC is found in any spelling.
  const digits = wanted.replace(/[:.-]/g, '');
  return ({ name, pxe, address, macs }) =>
    [name, pxe, address].some((text) => text?.includes(wanted)) ||
    (digits.length >= 4 && macs.some((mac) => mac.replaceAll(':', '').includes(digits)));
}

function footnote(all: number, listed: number, shown: number): Content {
  const hint = (text: Content): Markup => markup`<p class="hint">${text}</p>`;
  if (all === 0)
    return hint(markup`No machine is served yet. Add a PXE with <code>pxelet apply -f FILE</code>.`);
  if (listed === 0) return hint('No machine matches.');
  return (
    listed > shown &&
    hint(`Showing ${shown} of ${counted(listed, 'machine')}, problems first. Search to find the others.`)
  );
}

function row(machine: MachineRow, steps: Step[], now: number): Markup {
  const { name, pxe, macs, address, lastStep, nextBoot, hardware } = machine;
  const state = stateOf(machine);
  const latest = summaryOf(machine) ?? 'has not asked to boot yet';
  const box = hardware ? [describeBox(hardware), summarizeDisks(hardware)] : [];
  const facts = [`PXE ${pxe}`, ...macs, address, ...box, nextBoot].filter(Boolean).join(' · ');
  const earlier = steps.length > MAX_STEPS;
  return markup`<details id="machine-${name}" data-machine="${name}">
    <summary>
      <b>${name}</b>${badge(TONES[state], state)}<span class="latest">${clipped(latest)}</span>
      <span class="when">${lastStep && ago(Date.parse(lastStep.at), now)}</span>
    </summary>
    <p class="facts">${facts}</p>
    <ol class="timeline" aria-label="The boot of ${name}">${steps.slice(-MAX_STEPS).map(stepItem)}</ol>
    ${earlier && markup`<p class="facts">Earlier steps: <code>pxelet describe machine ${name}</code></p>`}
  </details>`;
}

function stepItem(step: Step): Markup {
  const instant = new Date(step.at).toISOString();
  const tone: Tone =
    step.kind === 'failed' ? 'bad' : isWarning(step) || step.kind === 'missing' ? 'warn' : 'good';
  return markup`<li class="${tone}"><time datetime="${instant}" title="${instant}">${instant.slice(11, 19)}</time>
    <span>${clipped(step.message)}</span></li>`;
}
