import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fleetStatus } from '../../agent/api/fleet.ts';
import { mergeFleets } from '../../agent/hub/fleet-status.ts';
import { machineReport, pxeReport } from '../../agent/hub/reports.ts';

const object = (namespace: string, name: string, rest: object) => ({
  apiVersion: '',
  kind: '',
  metadata: { namespace, name },
  ...rest,
});
const pxe = (site: string, status?: object) => pxeReport(object(site, 'workers', { status }));
const machine = (site: string, name: string, mac: string, status?: object) =>
  machineReport(
    object(site, name, {
      spec: { pxe: name.startsWith('discovered') ? undefined : 'workers', macs: [mac] },
      status,
    }),
  );
const unmet = (type: string, reason: string, message = reason) => ({
  conditions: [{ type, status: 'False', reason, message }],
});

const reports = {
  pxes: [
    pxe('a', { image: { wanted: 'new', cached: 'new' }, machines: { total: 2, ready: 1, installing: 1 } }),
    pxe('b', { image: { wanted: 'new', cached: 'old' }, ...unmet('Ready', 'AssetsPending') }),
    pxe('c', unmet('Synced', 'Conflict')),
    pxe('d', unmet('AssetsReady', 'Failed', 'wrong digest')),
    pxe('e', { machines: { total: 1, failed: 1 } }),
    pxe('f'),
  ],
  machines: [
    machine('a', 'node-1', 'aa', { phase: 'Ready', install: { image: 'old' } }),
    machine('a', 'node-2', 'bb', { phase: 'Installing', install: { image: 'new' } }),
    machine('a', 'discovered-bb', 'bb'),
    machine('b', 'discovered-aa', 'AA'),
    machine('e', 'node-1', 'cc', { phase: 'Failed', install: { reason: 'no disk' } }),
  ],
  isConnected: (site: string) => site !== 'f',
};

test('merges sites, machines, images and MACs', () => {
  const at = (...sites: string[]) => ({ count: sites.length, sites });
  expect(Object.fromEntries(mergeFleets(reports))).toEqual({
    workers: {
      sites: { total: 6, connected: 5, silent: 1, inConflict: 1, failing: 2 },
      machines: { total: 3, pending: 0, installing: 1, installed: 0, failed: 1, ready: 1, booted: 0 },
      images: [
        { id: 'new', wanted: at('a', 'b'), cached: at('a'), installed: at(), machines: 0 },
        { id: 'old', wanted: at(), cached: at('b'), installed: at('a'), machines: 1 },
      ],
      systems: [],
      problems: [
        { site: 'c', reason: 'Conflict', message: 'Conflict' },
        { site: 'd', reason: 'Failing', message: 'wrong digest' },
        { site: 'e', reason: 'Failing', message: 'node-1 failed: no disk' },
        { site: 'f', reason: 'Silent', message: 'no heartbeat from its agent' },
      ],
      requests: [],
      duplicateMacs: [{ mac: 'aa', machines: ['a/node-1', 'b/discovered-aa'] }],
      omitted: { images: 0, systems: 0, problems: 0, requests: 0, duplicateMacs: 0 },
    },
  });
});

test('the order in which reports came makes no difference', () => {
  const shuffled = <T>(items: T[]) => fc.shuffledSubarray(items, { minLength: items.length });
  const property = fc.property(shuffled(reports.pxes), shuffled(reports.machines), (pxes, machines) => {
    expect(mergeFleets({ ...reports, pxes, machines })).toEqual(mergeFleets(reports));
  });
  fc.assert(property, { seed: 1, numRuns: 50 });
});

test('10,000 sites with the longest names and every problem fit 200 kB', () => {
  const sites = Array.from({ length: 10_000 }, (_, index) => String(index).padStart(63, 'x'));
  const long = 'x'.repeat(5000);
  const status = (index: number) => ({
    image: { wanted: (index % 100) + long, cached: (index % 100) + long },
    machines: { total: 2 ** 62, failed: -1 },
    ...unmet('Ready', 'Invalid', long),
  });
  const fleet = mergeFleets({
    pxes: sites.map((site, index) => pxe(site, status(index))),
    machines: sites.map((site, index) =>
      machine(site, site, String(index % 100).padEnd(17, ':'), {
        system: { wanted: { id: (index % 100) + long, image: long } },
      }),
    ),
    isConnected: () => false,
  }).get('workers');
  expect(fleetStatus.parse(fleet)).toMatchObject({
    sites: { total: 10_000, silent: 10_000, failing: 10_000 },
    omitted: { images: 80, systems: 80, problems: 19_900, duplicateMacs: 50 },
  });
  expect(JSON.stringify(fleet).length).toBeLessThan(200_000);
});

test('names the machines that will be wiped, and then those that wait or are upgraded in place', () => {
  const machines = [
    machine('a', 'held', 'aa', { phase: 'Installed', armed: false, waiting: 'its PXE is suspended' }),
    machine('a', 'retried', 'bb', { phase: 'Failed', armed: true }),
    machine('a', 'staging', 'cc', {
      waiting: 'the window is closed',
      restart: { cause: 'Upgrade', step: 'stage' },
    }),
  ];
  const { requests } = mergeFleets({ ...reports, machines }).get('workers')!;
  expect(requests.map(({ site, machine, message }) => `${site}/${machine} ${message}`)).toEqual([
    'a/retried will be wiped at its next network boot',
    'a/held waits: its PXE is suspended',
    'a/staging writes its new system into its spare slot',
  ]);
});
