/** The commands that show the fleet: hub status and hub sites. */
import type { Command } from 'commander';
import { FLEET_LIMITS, type FleetStatus } from '../../api/fleet.ts';
import { API_VERSION } from '../../api/names.ts';
import type { KubeObject } from '../../api/object.ts';
import { LEVELS, sentenceOf } from '../../api/verdict.ts';
import { refuseStale } from '../../hub/leader.ts';
import { listSites, type SiteSummary } from '../../hub/sites.ts';
import { formatDuration } from '../../lib/units.ts';
import { hubClock, type HubOptions, kubeconfigOption, withHub } from '../shared/hub.ts';
import { examples, type Format, outputOption } from '../shared/options.ts';
import { type Cell, describeMachineCounts, print, printList, size, table, warn } from '../shared/output.ts';
import { SYSTEM_HEADINGS, systemRow } from './systems.ts';

type Fleet = FleetStatus & { name: string };

const SITES_SHOWN = 3;

export function hubStatusCommand(parent: Command): void {
  parent
    .command('status')
    .description('show the fleet: sites, machines, images, systems, and what needs attention')
    .addOption(outputOption())
    .addOption(kubeconfigOption())
    .addHelpText(
      'after',
      `${examples('pxelet hub status', 'pxelet hub status -o json')}\n\nThe exit code is 1 if no "pxelet hub run" keeps the data fresh.`,
    )
    .action((options: HubOptions & { output?: Format }) =>
      withHub(options, async (client) => {
        const { items } = await client.list({ apiVersion: API_VERSION, kind: 'PXEFleet' });
        const now = await hubClock(client);
        for (const { metadata } of items) delete metadata.managedFields;
        const fleets = items.flatMap(fleetOf);
        if (options.output) printList(options.output, items);
        else {
          const sites = await listSites(client, now);
          const text = [describe(fleets), fleets.length > 0 && verdicts(sites), waitingBoxes(sites)]
            .filter(Boolean)
            .join('\n\n');
          if (text) print(text);
          else warn('No fleet yet: no site has a PXE.');
        }
        await refuseStale(client, now);
      }),
    );
}

const fleetOf = ({ metadata: { name }, status }: KubeObject): Fleet[] =>
  status ? [{ ...(status as FleetStatus), name }] : [];

function where({ count, sites }: FleetStatus['images'][number]['wanted']): Cell {
  const more = count > SITES_SHOWN ? ` and ${count - SITES_SHOWN} more` : '';
  return count ? sites.slice(0, SITES_SHOWN).join(', ') + more : undefined;
}

function describe(fleets: Fleet[]): string {
  function section(
    headings: string[],
    rowsOf: (fleet: Fleet) => Cell[][],
    list?: keyof Fleet['omitted'],
  ): string[] {
    const rows = fleets.flatMap((fleet) => rowsOf(fleet).map((row) => [fleet.name, ...row]));
    const omitted = list ? fleets.reduce((sum, fleet) => sum + (fleet.omitted[list] ?? 0), 0) : 0;
    return rows.length
      ? [table([['PXE', ...headings], ...rows]) + (omitted ? `\nand ${omitted} more` : '')]
      : [];
  }
  const phases = (counts: Fleet['machines']): string =>
    [counts.total, describeMachineCounts(counts)].filter((part) => part !== '').join(': ');

  return [
    section(['SITES', 'CONNECTED', 'SILENT', 'CONFLICT', 'FAILING', 'MACHINES'], ({ sites, machines }) => [
      [sites.total, sites.connected, sites.silent, sites.inConflict, sites.failing, phases(machines)],
    ]),
    section(
      ['IMAGE', 'WANTED', 'CACHED', 'INSTALLED', 'MACHINES'],
      ({ images }) =>
        images.map((i) => [i.id, where(i.wanted), where(i.cached), where(i.installed), i.machines]),
      'images',
    ),
    section(SYSTEM_HEADINGS, ({ systems = [] }) => systems.map(systemRow), 'systems'),
    section(
      ['SITE', 'PROBLEM', 'MESSAGE'],
      ({ problems }) => problems.map(({ site, reason, message }) => [site, reason, message]),
      'problems',
    ),
    section(
      ['SITE', 'MACHINE', 'REQUEST'],
      ({ requests }) => requests.map(({ site, machine, message }) => [site, machine, message]),
      'requests',
    ),
    section(
      ['DUPLICATE MAC', 'MACHINES'],
      ({ duplicateMacs }) => duplicateMacs.map(({ mac, machines }) => [mac, machines.join(', ')]),
      'duplicateMacs',
    ),
  ]
    .flat()
    .join('\n\n');
}

function verdicts(sites: SiteSummary[]): string {
  const rows = LEVELS.flatMap((wanted) => sites.filter(({ verdict }) => verdict.level === wanted)).map(
    ({ name, verdict: { title, concerns } }) => [name, title, concerns.map(sentenceOf).join('; ')],
  );
  const more = rows.length - FLEET_LIMITS.problems;
  const shown = table([['SITE', 'VERDICT', 'BECAUSE'], ...rows.slice(0, FLEET_LIMITS.problems)]);
  return rows.length ? shown + (more > 0 ? `\nand ${more} more: see "pxelet hub sites"` : '') : '';
}

function waitingBoxes(sites: SiteSummary[]): string {
  const rows = sites.flatMap(({ name, waiting }) => (waiting.length ? [[name, waiting.join(', ')]] : []));
  return rows.length ? table([['SITE', 'BOXES THAT WAIT TO BE ADOPTED'], ...rows]) : '';
}

export function hubSitesCommand(parent: Command): void {
  parent
    .command('sites')
    .description('list every site: its version, heartbeat, certificate, disk and machines')
    .addOption(outputOption())
    .addOption(kubeconfigOption())
    .addHelpText('after', examples('pxelet hub sites', 'pxelet hub sites -o json'))
    .action((options: HubOptions & { output?: Format }) =>
      withHub(options, async (client) => {
        const now = await hubClock(client);
        const items = await listSites(client, now);
        if (options.output) return printList(options.output, items);
        if (items.length === 0) return warn('No site yet: see "pxelet hub enroll --help".');
        const headings = [
          'SITE',
          'VERSION',
          'LAST SEEN',
          'CERTIFICATE',
          'FREE DISK',
          'MACHINES',
          'UNHEALTHY',
          'OUT OF DATE',
          'WAITING',
          'VERDICT',
        ];
        print(table([headings, ...items.map((site) => siteRow(site, now()))]));
      }),
    );
}

function siteRow(site: SiteSummary, nowMs: number): Cell[] {
  const { lastSeen, credentialExpiresAt: expiry, freeBytes } = site;
  const leftMs = Date.parse(expiry ?? '') - nowMs;
  return [
    site.name,
    site.version,
    lastSeen
      ? `${formatDuration(nowMs - Date.parse(lastSeen))} ago${site.connected ? '' : ', silent'}`
      : 'never',
    expiry && (leftMs > 0 ? `${formatDuration(leftMs)} left` : 'expired'),
    freeBytes === undefined ? undefined : size(freeBytes),
    site.machines,
    site.unhealthy.length,
    site.outOfDate.length,
    site.waiting.length,
    site.verdict.title,
  ];
}
