/** The machines: a count for each group, and a bounded list with the problems first. */
import { counted, figure } from '../../../lib/words.ts';
import type { MachineRow, Snapshot } from '../snapshot.ts';
import { type Content, markup, type Markup, type Tone } from './html.ts';
import { machineRow, type RowSource, STATE_TONES, stateOf } from './machine.ts';
import { addressesOf, boxesFor, machinesFor, searchOf } from './search.ts';

const FEW_ROWS = 15;
const MAX_ROWS = 250;

interface Group {
  tone: Tone;
  has(machine: MachineRow): boolean;
}

const STATES = Object.entries(STATE_TONES).map(([state, tone]): [string, Group] => [
  state,
  { tone, has: (machine) => stateOf(machine) === state },
]);

/** A machine is in the group of its state, and may be in the last two as well. */
export const GROUPS = new Map<string, Group>([
  ...STATES,
  ['To be wiped', { tone: 'wipe', has: ({ armed }) => armed === true }],
  ['Held back', { tone: 'warn', has: ({ isWaiting }) => isWaiting }],
]);

export const groupLink = (state: string, more: Record<string, string> = {}): string =>
  `?${new URLSearchParams({ state, ...more }).toString()}`;

/** By state. Within one, a machine that waits or is being restarted comes first. */
function rankOf(machine: MachineRow): number {
  const isBusy = machine.isWaiting || machine.restart;
  return 2 * STATES.findIndex(([state]) => state === stateOf(machine)) + (isBusy ? 0 : 1);
}

/** The query holds `q`, a search; `state`, a group; `all`; and `open`, the machines that the reader has open, which stay listed. */
export function machinesSection(site: RowSource, snapshot: Snapshot, query: URLSearchParams): Markup {
  const [search, chosen] = [searchOf(query), query.get('state') ?? ''];
  const open = new Set(query.getAll('open').slice(0, MAX_ROWS));
  const ranked = snapshot.machines
    .map((machine) => ({ machine, rank: rankOf(machine) }))
    .sort((a, b) => a.rank - b.rank);
  const found = machinesFor(
    snapshot,
    search,
    ranked.map(({ machine }) => machine),
  );
  const listed = found.filter(
    (machine) => !chosen || GROUPS.get(chosen)?.has(machine) || open.has(machine.name),
  );
  const limit = query.has('all') ? MAX_ROWS : FEW_ROWS;
  const shown = listed.filter(({ name }, index) => index < limit || open.has(name));

  const tile = (name: string, count: number, tone?: Tone): Content =>
    (count > 0 || name === chosen) &&
    markup`<a id="group-${name.replaceAll(' ', '-')}" class="tile ${tone}" aria-current="${String(name === chosen)}"
      href="${groupLink(name, { q: search })}"><b>${figure(count)}</b> ${name || 'All'}</a>`;
  const more = markup`<a href="${groupLink(chosen, { q: search, all: '' })}">Show more</a>`;

  function footnote(): Content {
    const boxes = search ? boxesFor(snapshot, search).length : 0;
    if (listed.length === 0 && boxes > 0)
      return markup`No machine matches, but <a href="#discovered">a waiting box</a> does.`;
    if (snapshot.machines.length === 0) return 'No machine is served yet.';
    if (listed.length === 0) return 'No machine matches.';
    return (
      listed.length > shown.length &&
      markup`Showing ${shown.length} of ${counted(listed.length, 'machine')}, problems first. ${limit < MAX_ROWS ? more : 'Search to find the others.'}`
    );
  }
  const note = footnote();

  return markup`<section class="card" id="machines" aria-labelledby="machines-title">
    <div class="line">
      <h2 id="machines-title">Machines</h2>
      <form role="search">
        <input type="search" name="q" value="${search}" aria-label="Find a machine" placeholder="Name, IP, MAC, serial">
      </form>
    </div>
    ${shares(found)}
    <nav class="tiles" aria-label="Groups of machines">
      ${found.length > 0 && tile('', found.length)}
      ${[...GROUPS].map(([name, group]) => tile(name, found.filter((one) => group.has(one)).length, group.tone))}
    </nav>
    ${shown.length > 0 && COLUMNS}
    <div id="rows">${shown.map((machine) => machineRow(site, machine, addressesOf(snapshot, machine.macs), snapshot.at))}</div>
    ${note && markup`<p class="hint">${note}</p>`}
  </section>`;
}

const COLUMNS = markup`<div class="columns" id="columns" aria-hidden="true">
  <span>Name</span><span>State</span><span>Latest</span><span>When</span><span>Next boot</span>
</div>`;

/** One bar for the whole site. A single machine among thousands is still wide enough to see. */
function shares(machines: MachineRow[]): Content {
  let end = 0;
  const parts = STATES.map(([, group]) => {
    const count = machines.filter((machine) => group.has(machine)).length;
    const width = count && Math.max(count, machines.length / 100);
    end += width;
    return count > 0 && markup`<rect class="${group.tone}" x="${end - width}" width="${width}" height="1"/>`;
  });
  return (
    end > 0 &&
    markup`<svg class="shares" viewBox="0 0 ${end} 1" preserveAspectRatio="none" aria-hidden="true">${parts}</svg>`
  );
}
