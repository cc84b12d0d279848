/** What "hub run" keeps in memory for the list of sites, so that a view of it costs the API server no list. */
import type { KubeObject } from '../../api/object.ts';
import { ROLLOUTS, type RolloutStatus } from '../../api/rollout.ts';
import type { ServerClock } from '../../kube/client.ts';
import { NAMESPACES } from '../../kube/kinds.ts';
import { IF_AVAILABLE, type Session, startInformer } from '../../kube/session.ts';
import { groupBy } from '../../lib/collections.ts';
import { reused } from '../../lib/reuse.ts';
import type { RolloutRow } from '../../web/fleet/rollouts.ts';
import type { SiteRow } from '../../web/fleet/sites.ts';
import { siteBindingRef } from '../rbac.ts';
import type { LiveReports } from '../live-reports.ts';
import { everywhere, summarizeSites } from '../sites.ts';

export interface LiveFleet {
  now: ServerClock;
  /** By name. */
  sites(): Promise<SiteRow[]>;
  rollouts: ReadonlyMap<string, RolloutRow>;
}

function rolloutRow({ metadata: { name, generation }, spec, status }: KubeObject): RolloutRow {
  const { observedGeneration, completed, passed, previous, stalls, ...shown } = (status ??
    {}) as Partial<RolloutStatus>;
  const isPaused = (spec as { paused?: boolean }).paused === true;
  return { ...shown, name, isPaused, isCurrent: observedGeneration === generation };
}

export async function followFleet(
  session: Session,
  reports: LiveReports,
  now: ServerClock,
): Promise<LiveFleet> {
  const ignore = (): void => undefined;
  const [namespaces, bindings, rollouts] = await Promise.all([
    startInformer(
      session,
      { ...NAMESPACES, metadataOnly: true },
      ({ metadata }) => metadata.labels ?? {},
      ignore,
    ),
    startInformer(session, everywhere(siteBindingRef('')), ({ metadata }) => metadata.namespace, ignore, {
      optional: true,
    }),
    startInformer(session, ROLLOUTS, rolloutRow, ignore, IF_AVAILABLE),
  ]);

  function siteRows(): SiteRow[] {
    const [pxes, machines] = [[...reports.pxes.values()], [...reports.machines.values()]];
    const boxesOf = groupBy(machines, ({ site }) => site);
    return summarizeSites({ ...reports, pxes, machines, namespaces, enrolled: new Set(bindings.values()) })
      .map((site) => ({ ...site, boxes: boxesOf.get(site.name) ?? [] }))
      .sort((a, b) => (a.name < b.name ? -1 : 1));
  }
  return { now, rollouts, sites: reused(() => Promise.resolve().then(siteRows)) };
}
