import type { Command } from 'commander';
import type { FleetStatus } from '../api/fleet.ts';
import { API_VERSION } from '../api/names.ts';
import { isKindNotServed } from '../kube/errors.ts';
import type { KubeObject } from '../api/object.ts';
import { type HubOptions, kubeconfigOption, withHub } from './hub-shared.ts';
import { examples, type Format, outputOption } from './shared/options.ts';
import { type Cell, print, printAs, table, warn } from './shared/output.ts';

type Fleet = FleetStatus & { name: string };

const SITES_SHOWN = 3;

export function hubStatusCommand(parent: Command): void {
  parent
    .command('status')
    .description('show the fleet: sites, machines, images, and what needs attention')
    .addOption(outputOption())
    .addOption(kubeconfigOption())
    .addHelpText('after', examples('pxelet hub status', 'pxelet hub status -o json'))
    .action((options: HubOptions & { output?: Format }) =>
      withHub(options, async (client) => {
        const { items } = await client
          .list({ apiVersion: API_VERSION, kind: 'PXEFleet' })
          .catch((error: unknown) => {
            if (!isKindNotServed(error)) throw error;
            throw new Error(`${client.server} is no hub yet: begin with "pxelet hub enroll SITE"`);
          });
        for (const { metadata } of items) delete metadata.managedFields;
        const fleets = items.flatMap(fleetOf);
        if (options.output) printAs(options.output, { apiVersion: 'v1', kind: 'List', items });
        else if (fleets.length) print(describe(fleets));
        else warn('No fleet yet: no site has a PXE, or "pxelet hub run" is not running.');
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
    const omitted = list ? fleets.reduce((sum, fleet) => sum + fleet.omitted[list], 0) : 0;
    return rows.length
      ? [table([['PXE', ...headings], ...rows]) + (omitted ? `\nand ${omitted} more` : '')]
      : [];
  }
  const phases = ({ total, ...counts }: Fleet['machines']): string =>
    [total, ...Object.entries(counts).flatMap(([phase, count]) => (count ? `${count} ${phase}` : []))]
      .join(', ')
      .replace(',', ':');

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
    section(
      ['SITE', 'PROBLEM', 'MESSAGE'],
      ({ problems }) => problems.map(({ site, reason, message }) => [site, reason, message]),
      'problems',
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
