/** The page's first line: whether anything needs a person. */
import type { Snapshot } from '../snapshot.ts';
import { readinessOf } from './cards.ts';
import { counted, type Tone } from './html.ts';
import { stateOf } from './machines.ts';

export interface Headline {
  tone: Tone;
  title: string;
  details: string[];
}

export function headlineOf({ status, machines, conflicts, assets }: Snapshot): Headline {
  const some = (items: unknown[], noun: string, what: string): string[] =>
    items.length > 0 ? [`${counted(items.length, noun)} ${what}`] : [];
  const inState = (state: string): unknown[] => machines.filter((machine) => stateOf(machine) === state);
  const broken = status.pxes.filter((pxe) => readinessOf(pxe).tone === 'bad');

  const outages = [
    ...(status.displacedBy ? [`the agent on ${status.displacedBy} holds this site`] : []),
    ...(status.networks.length === 0 ? ['no network is configured'] : []),
    ...some(
      status.networks.filter(({ address }) => !address),
      'network',
      'not served',
    ),
    ...status.parts.flatMap(({ name, error }) => (error ? `${name} fails: ${error}` : [])),
  ];
  const problems = [
    ...some(inState('Failed'), 'machine', 'failed'),
    ...some(inState('Unhealthy'), 'machine', 'unhealthy'),
    ...some(inState('Halted'), 'restart', 'halted'),
    ...some(inState('Stalled'), 'boot', 'stalled'),
    ...some(broken, 'PXE', 'not ready'),
    ...some(
      assets.filter(({ state }) => state === 'failed'),
      'asset',
      'failed',
    ),
    ...some(conflicts, 'field', 'in conflict'),
    ...status.peers.flatMap(({ name, link }) =>
      link === 'unreachable' || link === 'displaced'
        ? `no link to ${name === 'hub' ? 'the hub' : 'k3s'}`
        : [],
    ),
  ];
  const installs = [
    ...some(status.armed, 'machine', 'to be wiped at the next network boot'),
    ...some(status.heldBack, 'machine', 'held back'),
  ];
  if (outages.length > 0)
    return { tone: 'bad', title: 'Machines may not boot', details: [...outages, ...problems, ...installs] };
  if (problems.length > 0)
    return { tone: 'warn', title: 'Serving, but needs a look', details: [...problems, ...installs] };
  if (installs.length > 0) return { tone: 'busy', title: 'Installs are asked for', details: installs };
  return { tone: 'good', title: 'All is well', details: [`serving ${counted(machines.length, 'machine')}`] };
}
