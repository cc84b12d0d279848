/** The commands for the hub: hub run, enroll, revoke and status. */
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { type Command, InvalidArgumentError, Option } from 'commander';
import type { FleetStatus } from '../api/fleet.ts';
import { API_VERSION } from '../api/names.ts';
import type { KubeObject } from '../api/object.ts';
import { dnsLabel } from '../api/values.ts';
import type { KubeClient } from '../kube/client.ts';
import { isKindNotServed } from '../kube/errors.ts';
import { systemClock } from '../lib/clock.ts';
import { parseDurationMs } from '../lib/units.ts';
import { examples, type Format, outputOption } from './shared/options.ts';
import { type Cell, print, printAs, table, warn } from './shared/output.ts';

export function hubCommand(parent: Command): void {
  const hub = parent
    .command('hub')
    .description('enrol sites at a hub, and see the fleet')
    .addHelpText('after', examples('pxelet hub enroll store-0042 > hub.kubeconfig', 'pxelet hub status'));
  for (const addTo of [hubRunCommand, hubEnrollCommand, hubRevokeCommand, hubStatusCommand]) addTo(hub);
}

export interface HubOptions {
  kubeconfig?: string;
}

const kubeconfigOption = (): Option =>
  new Option('--kubeconfig <file>', 'how to reach the hub (default: $KUBECONFIG, else ~/.kube/config)');

export function kubeconfigPath({ kubeconfig }: HubOptions): string {
  if (kubeconfig !== undefined) return kubeconfig;
  const [first, second] = (process.env.KUBECONFIG ?? '').split(delimiter).filter(Boolean);
  if (second) throw new Error("$KUBECONFIG names several files: give the hub's with --kubeconfig");
  return first ?? join(homedir(), '.kube', 'config');
}

function siteArgument(text: string): string {
  if (!dnsLabel.safeParse(text).success)
    throw new InvalidArgumentError(
      'Expected up to 63 lower-case letters, digits and "-", such as store-0042.',
    );
  if (text.startsWith('kube-'))
    throw new InvalidArgumentError('Names that begin with "kube-" belong to Kubernetes.');
  return text;
}

async function withHub<T>(options: HubOptions, work: (client: KubeClient) => Promise<T>): Promise<T> {
  const { connect } = await import('../kube/client.ts');
  const closing = new AbortController();
  try {
    return await work(await connect(kubeconfigPath(options), closing.signal));
  } finally {
    closing.abort();
  }
}

function hubRunCommand(parent: Command): void {
  parent
    .command('run')
    .description("approve the sites' certificates, and merge their PXEs into PXEFleets")
    .addOption(kubeconfigOption())
    .addHelpText(
      'after',
      examples('pxelet hub run', 'pxelet hub run --kubeconfig /etc/pxelet/hub-run.kubeconfig'),
    )
    .action(async (options: HubOptions) => {
      const { loadKubeconfig } = await import('../kube/kubeconfig.ts');
      const { hubController } = await import('../hub/controller.ts');
      const { createLog } = await import('../daemon/log.ts');
      const { createSupervisor } = await import('../daemon/supervisor.ts');
      const path = kubeconfigPath(options);
      // A hub that is away is waited for. A file that is wrong is not.
      await loadKubeconfig(path);

      const log = createLog('info');
      const stopping = new AbortController();
      for (const name of ['SIGTERM', 'SIGINT']) process.once(name, () => stopping.abort());
      const supervisor = createSupervisor(log, stopping.signal);
      await supervisor.start('hub', hubController(path, systemClock, log));
      await supervisor.stopped();
    });
}

/** The API server issues no shorter token. */
const MIN_TTL_MS = 10 * 60_000;
const MAX_TTL_MS = 30 * 86_400_000;

function ttlArgument(text: string): number {
  const ttlMs = parseDurationMs(text) ?? 0;
  if (ttlMs < MIN_TTL_MS || ttlMs > MAX_TTL_MS)
    throw new InvalidArgumentError('Expected a duration from 10m to 30d.');
  return ttlMs;
}

function serverArgument(text: string): string {
  if (!text.startsWith('https://') || !URL.canParse(text))
    throw new InvalidArgumentError('Expected a URL such as https://hub.example:6443.');
  return text;
}

function hubEnrollCommand(parent: Command): void {
  parent
    .command('enroll')
    .description("make a site's namespace and rights, and print its bootstrap kubeconfig")
    .argument('<site>', "the site's name, which is also its namespace", siteArgument)
    .addOption(
      new Option('--ttl <duration>', 'how long the site has to use the file')
        .argParser(ttlArgument)
        .default(86_400_000, '24h'),
    )
    .option(
      '--server <url>',
      "the hub's address as the site sees it (default: the kubeconfig's)",
      serverArgument,
    )
    .addOption(kubeconfigOption())
    .addHelpText(
      'after',
      examples(
        'pxelet hub enroll store-0042 > hub.kubeconfig',
        'pxelet hub enroll ship-7 --ttl 7d --server https://hub.example:6443 > hub.kubeconfig',
      ),
    )
    .action((site: string, options: HubOptions & { ttl: number; server?: string }) =>
      withHub(options, async (client) => {
        const { enrollSite, installHub, issueBootstrap } = await import('../hub/enroll.ts');
        const { server = client.server, ttl: ttlMs } = options;
        await installHub(client);
        const { kubeconfig, expiresAt } = await issueBootstrap(client, await enrollSite(client, site), {
          server,
          ttlMs,
        });
        printAs('yaml', kubeconfig);
        warn(`site/${site} enrolled. Run "pxelet setup --hub FILE" there before ${expiresAt}.`);
        if (/^(127\.|localhost$|\[::1\])/.test(new URL(server).hostname))
          warn(`warning: no other host reaches the hub at ${server}: see --server`);
      }),
    );
}

function hubRevokeCommand(parent: Command): void {
  parent
    .command('revoke')
    .description('cut a site off and remove its finalizers; the site keeps running')
    .argument('<site>', "the site's name", siteArgument)
    .addOption(kubeconfigOption())
    .addHelpText(
      'after',
      examples(
        'pxelet hub revoke store-0042',
        'pxelet hub revoke store-0042 && kubectl delete namespace store-0042',
      ),
    )
    .action((site: string, options: HubOptions) =>
      withHub(options, async (client) => {
        const { revokeSite } = await import('../hub/revoke.ts');
        const { revoked, releasedPxes } = await revokeSite(client, site);
        const released = `${releasedPxes} ${releasedPxes === 1 ? 'PXE' : 'PXEs'} released`;
        print(`site/${site} ${revoked ? 'revoked' : 'is not enrolled'}, ${released}`);
        if (!revoked) warn('warning: if the site has an ordinary kubeconfig, take its rights away yourself');
      }),
    );
}

type Fleet = FleetStatus & { name: string };

const SITES_SHOWN = 3;

function hubStatusCommand(parent: Command): void {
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
    const omitted = list ? fleets.reduce((sum, fleet) => sum + (fleet.omitted[list] ?? 0), 0) : 0;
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
      ['SITE', 'MACHINE', 'REQUEST'],
      // The first release's "hub run" writes none.
      ({ requests = [] }) => requests.map(({ site, machine, message }) => [site, machine, message]),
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
