/** One machine: its line in the list and, when that is opened, its facts and its timeline. */
import { describeBox, describeDisk } from '../api/hardware.ts';
import { describeSystem, healthOf, percentIn, type RestartStatus, summaryOf } from '../api/machine.ts';
import { schemeOf } from '../api/power.ts';
import type { Trouble } from '../api/verdict.ts';
import { formatSize } from '../lib/units.ts';
import { counted } from '../lib/words.ts';
import {
  ago,
  badge,
  clipped,
  type Content,
  markup,
  type Markup,
  type Tone,
  when,
  withCommands,
} from './html.ts';
import { addressesOf, type MachineRow, type SiteModel, type TimelineStep } from './model.ts';

const MAX_STEPS = 20;
const MAX_LOG_LINES = 20;

/** In the order of the list. */
export const STATE_TONES = {
  Failed: 'bad',
  Unhealthy: 'bad',
  Halted: 'warn',
  Stalled: 'warn',
  Installing: 'busy',
  Restarting: 'busy',
  Pending: 'idle',
  Installed: 'good',
  Booted: 'good',
  Ready: 'good',
  Discovered: 'idle',
} satisfies Record<MachineRow['phase'] | Trouble['state'] | 'Restarting', Tone>;

export const stateOf = ({ trouble, restart, phase }: MachineRow): keyof typeof STATE_TONES =>
  trouble ?? (restart && restart.step !== 'stage' && phase !== 'Installing' ? 'Restarting' : phase);

const NEXT_BOOTS: Record<NonNullable<MachineRow['boot']>, [Tone, string]> = {
  install: ['wipe', 'wipes its disk'],
  resume: ['busy', 'resumes its install'],
  inspect: ['warn', 'installs if its disks are blank'],
  live: ['idle', 'from the network'],
  disk: ['idle', 'from its disk'],
};

function nextBootOf({ boot = 'disk', isWaiting, wipe, order, system }: MachineRow): [Tone, string] {
  if (boot !== 'disk') return NEXT_BOOTS[boot];
  const isInPlace = order?.cause === 'Upgrade' && system?.layout === 'AB';
  if (wipe ?? (order && !isInPlace)) return ['warn', 'from its disk; a wipe waits'];
  return [isWaiting ? 'warn' : 'idle', 'from its disk'];
}

/** The steps that end a boot. For an armed machine they are of the install before. */
const AT_REST = ['disk', 'installed', 'ready', 'adopted', 'healthy'];

function latestOf(machine: MachineRow): string {
  const { armed, lastStep } = machine;
  const isStale = armed && AT_REST.includes(lastStep?.kind ?? '');
  // That it will be wiped has a column of its own.
  const summary = summaryOf({ ...machine, armed: false, lastStep: isStale ? undefined : lastStep });
  return (
    summary ?? (armed ? 'its install begins when it boots from the network' : 'has not asked to boot yet')
  );
}

export function machineRow(site: SiteModel, machine: MachineRow, matched: Content): Markup {
  const { name, lastStep, phase } = machine;
  const state = stateOf(machine);
  const [nextTone, next] = nextBootOf(machine);
  const percent = phase === 'Installing' && percentIn(lastStep?.message ?? '');
  const isCalm = STATE_TONES[state] === 'good' && nextTone === 'idle' && !machine.warnings;
  const { steps, isKeptOff } = site.detailsOf(machine);
  return markup`<details id="machine-${name}" data-key="${name}">
    <summary class="${isCalm && 'calm'}">
      <b>${name}</b>${badge(STATE_TONES[state], state)}
      <span class="latest">${withCommands(clipped(latestOf(machine)))}${percent && markup`<progress aria-label="The install of ${name}" max="100" value="${percent}"></progress>`}</span>
      ${when(lastStep && ago(Date.parse(lastStep.at), site.at))}
      <span class="next ${nextTone}"><small>Next boot: </small>${next}</span>${matched}
    </summary>
    ${site.controls?.machine(machine)}
    <dl class="facts">${facts(machine, addressesOf(site, machine.macs), isKeptOff)}</dl>
    <ol class="timeline" aria-label="The boot of ${name}">${steps.slice(-MAX_STEPS).map(stepItem)}</ol>
    ${steps.length > MAX_STEPS && markup`<p class="hint">Earlier steps: <code>pxelet describe machine ${name}${site.flag}</code></p>`}
  </details>`;
}

const DRIVERS: Record<string, string> = {
  redfish: 'Redfish',
  'redfish+http': 'Redfish',
  ipmi: 'IPMI',
  wol: 'Wake-on-LAN',
  command: 'a command',
};

const RESTART_STEPS: Record<RestartStatus['step'], string> = {
  stage: 'its new system is being written, while the node stays in service',
  drain: 'its node is being drained',
  leave: 'it is being removed from the cluster',
  restart: 'it has been told to restart',
  install: 'it is being installed',
  trial: 'it is trying its new system',
  erase: 'its disks are being erased',
  unlist: 'it is being removed from its PXE',
  join: 'waiting for its Node to become Ready',
  uncordon: 'its node is being uncordoned',
};

function facts(machine: MachineRow, leased: string[], isKeptOff: boolean | undefined): Content {
  const { pxe, macs, address, phase, hardware, power, restart } = machine;
  const fact = (term: string, ...values: (string | false | undefined)[]): Content =>
    values.some(Boolean) &&
    markup`<dt>${term}</dt>${values.map((value) => value && markup`<dd>${withCommands(value)}</dd>`)}`;
  const { processor, cores = 0, memoryBytes = 0, disks = [] } = hardware ?? {};
  const parts = [
    processor,
    cores && counted(cores, 'core'),
    memoryBytes && `${formatSize(memoryBytes)} of memory`,
  ];
  return [
    fact('PXE', pxe),
    fact('Network', [...new Set([address, ...leased]), ...macs].filter(Boolean).join(' · ')),
    fact('Health', phase !== 'Failed' && healthOf(machine)?.message),
    fact('Wipe', machine.wipe && `asked for, on ${machine.wipe.disk}`),
    fact('Waits', ...(machine.holds ?? []).map(({ message }) => message)),
    fact('Data', ...(machine.data ?? [])),
    fact('System', ...describeSystem(machine)),
    fact(
      'Power',
      power && `switched by ${DRIVERS[schemeOf(power.address)]}`,
      isKeptOff && 'it was switched off on purpose, and stays off',
      restart && RESTART_STEPS[restart.step],
    ),
    fact('Box', hardware && describeBox(hardware), parts.filter(Boolean).join(' · ')),
    fact('Disks', ...disks.map(describeDisk)),
  ];
}

function stepItem(step: TimelineStep): Markup {
  const instant = new Date(step.at).toISOString();
  const tone: Tone =
    step.kind === 'failed' ? 'bad' : step.isWarning || step.kind === 'missing' ? 'warn' : 'good';
  // The lines after the first are an installer's log, whose error is at the end.
  const [first = '', ...log] = step.message.split('\n');
  return markup`<li class="${tone}"><time datetime="${instant}" title="${instant}">${instant.slice(11, 19)}</time>
    <span>${clipped(first)}${log.length > 0 && markup`<samp>${log.slice(-MAX_LOG_LINES).join('\n')}</samp>`}</span></li>`;
}
