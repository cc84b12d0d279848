/** Sums the sites' reports up into the status of each PXEFleet. The order of the reports makes no difference. */
import { FLEET_LIMITS, type FleetStatus, PROBLEMS } from '../api/fleet.ts';
import { groupBy } from '../lib/collections.ts';
import { countMachines, type MachineReport, type PxeReport, type Reports } from './reports.ts';
import { systemsOf } from './systems.ts';

type Problem = FleetStatus['problems'][number];

const compare = (a: string, b: string): number => Number(a > b) - Number(a < b);
const placeOf = ({ site, name }: MachineReport | PxeReport): string => `${site}/${name}`;
const byPlace = <T extends MachineReport | PxeReport>(reports: T[]): T[] =>
  reports.toSorted((a, b) => compare(a.site, b.site) || compare(a.name, b.name));

export function mergeFleets({ isConnected, ...reports }: Reports): Map<string, FleetStatus> {
  const machines = byPlace(reports.machines);
  const byPxe = groupBy(machines, ({ pxe }) => pxe);
  const shared = [...groupBy(machines, ({ macs }) => macs)]
    .filter(([, holders]) => holders[0]?.site !== holders.at(-1)?.site)
    .sort(([a], [b]) => compare(a, b));
  const sharedByPxe = groupBy(shared, ([, holders]) => holders.flatMap(({ pxe }) => pxe ?? []));

  const fleets = new Map<string, FleetStatus>();
  for (const [name, pxes] of groupBy(byPlace(reports.pxes), (pxe) => pxe.name)) {
    const problems = problemsOf(pxes, byPxe.get(name) ?? [], isConnected);
    const images = imagesOf(pxes, byPxe.get(name) ?? []);
    const { systems, omitted } = systemsOf(byPxe.get(name) ?? []);
    const requests = requestsOf(byPxe.get(name) ?? []);
    const duplicates = sharedByPxe.get(name) ?? [];
    const having = (wanted: Problem['reason']): number =>
      problems.filter(({ reason }) => reason === wanted).length;
    fleets.set(name, {
      sites: {
        total: pxes.length,
        connected: pxes.length - having('Silent'),
        silent: having('Silent'),
        inConflict: having('Conflict'),
        failing: having('Failing'),
      },
      machines: countMachines((phase) => pxes.reduce((sum, pxe) => sum + (pxe.machines[phase] ?? 0), 0)),
      images: images.slice(0, FLEET_LIMITS.images),
      systems,
      problems: problems.slice(0, FLEET_LIMITS.problems),
      requests: requests.slice(0, FLEET_LIMITS.requests),
      duplicateMacs: duplicates
        .slice(0, FLEET_LIMITS.macs)
        .map(([mac, holders]) => ({ mac, machines: holders.slice(0, FLEET_LIMITS.holders).map(placeOf) })),
      omitted: {
        images: Math.max(0, images.length - FLEET_LIMITS.images),
        systems: omitted,
        problems: Math.max(0, problems.length - FLEET_LIMITS.problems),
        requests: Math.max(0, requests.length - FLEET_LIMITS.requests),
        duplicateMacs: Math.max(0, duplicates.length - FLEET_LIMITS.macs),
      },
    });
  }
  return fleets;
}

/** At most one of each kind for a site. */
function problemsOf(
  pxes: PxeReport[],
  machines: MachineReport[],
  isConnected: Reports['isConnected'],
): Problem[] {
  const failed = groupBy(machines, ({ site, failure }) => (failure ? site : undefined));
  const messages: Record<Problem['reason'], (pxe: PxeReport) => string | undefined> = {
    Conflict: ({ conflict }) => conflict,
    Failing: ({ site, failure }) => failure ?? failed.get(site)?.[0]?.failure,
    Silent: ({ site }) => (isConnected(site) ? undefined : 'no heartbeat from its agent'),
  };
  return PROBLEMS.flatMap((reason) =>
    pxes.flatMap((pxe) => {
      const message = messages[reason](pxe);
      return message === undefined ? [] : { site: pxe.site, reason, message };
    }),
  );
}

function requestsOf(machines: MachineReport[]): FleetStatus['requests'] {
  return machines
    .flatMap(({ site, name, armed, request }) =>
      request ? { site, machine: name, armed, message: request } : [],
    )
    .sort((a, b) => Number(b.armed) - Number(a.armed));
}

function imagesOf(pxes: PxeReport[], machines: MachineReport[]): FleetStatus['images'] {
  const wanted = groupBy(pxes, (pxe) => pxe.wanted);
  const cached = groupBy(pxes, (pxe) => pxe.cached);
  const installed = groupBy(machines, (machine) => machine.installedImage);
  const where = (reports: { site: string }[] = []): { count: number; sites: string[] } => {
    const sites = [...new Set(reports.map(({ site }) => site))];
    return { count: sites.length, sites: sites.slice(0, FLEET_LIMITS.sites) };
  };
  const spread = (image: FleetStatus['images'][number]): number =>
    image.wanted.count + image.cached.count + image.installed.count;
  return [...new Set([...wanted.keys(), ...cached.keys(), ...installed.keys()])]
    .map((id) => ({
      id,
      wanted: where(wanted.get(id)),
      cached: where(cached.get(id)),
      installed: where(installed.get(id)),
      machines: installed.get(id)?.length ?? 0,
    }))
    .sort((a, b) => spread(b) - spread(a) || compare(a.id, b.id));
}
