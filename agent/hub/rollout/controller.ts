/** Carries out the PXERollouts. Each pass reads a rollout afresh, stores its next status, and only then writes to sites. */
import pLimit from 'p-limit';
import { type KubeObject, refOf } from '../../api/object.ts';
import { ROLLOUTS, rolloutSpec, type RolloutStatus, selects } from '../../api/rollout.ts';
import { secretNames } from '../../api/spec.ts';
import type { ServerClock } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { NAMESPACES } from '../../kube/kinds.ts';
import { type Session, startInformer } from '../../kube/session.ts';
import { isoSeconds } from '../../lib/clock.ts';
import { groupBy } from '../../lib/collections.ts';
import { createEmitter } from '../../lib/emitter.ts';
import { messageOf } from '../../lib/errors.ts';
import { formatPath } from '../../lib/input/problems.ts';
import { stableJson } from '../../lib/json.ts';
import { clip } from '../reports.ts';
import type { LiveReports } from '../live-reports.ts';
import { siteVarsOf } from '../site-vars.ts';
import { takeOver } from './history.ts';
import { newVars } from './mark.ts';
import { faultOf, specsOf } from './revisions.ts';
import { createCopier, readSources, secretsFor } from './secrets.ts';
import type { SiteReport } from './standing.ts';
import { nextStep, recallsOf, type Step } from './waves.ts';
import { type Write, writeTo } from './writes.ts';

const GATHER_MS = 500;
/** For what no watch reports: the end of a soak or a deadline, and a change of a Secret that is copied. */
const RECHECK_MS = 5000;
/** After this many sites the reports are checked again, so that a halt or a pause stops a large wave half-way. */
const SITES_PER_PASS = 50;
const WRITES_AT_ONCE = 8;

export async function runRollouts(session: Session, reports: LiveReports, now: ServerClock): Promise<void> {
  const { client, signal } = session;
  const changes = createEmitter();
  const [rollouts, namespaces] = await Promise.all([
    startInformer(
      session,
      { ...ROLLOUTS, metadataOnly: true },
      ({ metadata }) => metadata.generation,
      changes.emit,
    ),
    startInformer(
      session,
      { ...NAMESPACES, fieldSelector: 'status.phase=Active', metadataOnly: true },
      ({ metadata }) => ({ labels: metadata.labels ?? {}, vars: siteVarsOf(metadata) }),
      changes.emit,
    ),
  ]);
  const copySecret = createCopier(client, now);
  /** By `SITE/NAME`. Each counts as a failure until the rollout halts, completes or has a new revision. */
  const refusals = new Map<string, string>();

  /** Includes the sites that have left the selector, because a halt or an undo must still reach them. */
  function sitesOf(name: string): SiteReport[] {
    const machines = groupBy(reports.machines.values(), ({ site, pxe }) => (pxe === name ? site : undefined));
    return [...namespaces]
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .map(([site, { labels, vars }]) => ({
        name: site,
        labels,
        vars,
        connected: reports.isConnected(site),
        agent: reports.agents.get(site),
        pxe: reports.pxes.get(`${site}/${name}`),
        machines: machines.get(site) ?? [],
        refusal: refusals.get(`${site}/${name}`),
      }));
  }

  /** One site's error does not delay the others. Resolves or rejects only after every write has ended. */
  async function writeAll(
    name: string,
    sites: SiteReport[],
    writes: Map<SiteReport, Write>,
    secretsOf: (site: SiteReport) => KubeObject[] = () => [],
  ): Promise<void> {
    async function visit(site: SiteReport): Promise<void> {
      const write = writes.get(site);
      try {
        // A Secret that cannot be copied must not keep a request from being cancelled.
        if (write && write.kind !== 'give') await writeTo(client, site.name, name, write, site.vars);
        for (const secret of secretsOf(site)) await copySecret(secret, site.name);
        if (write?.kind === 'give') await writeTo(client, site.name, name, write, site.vars);
      } catch (error) {
        if (!write || !isStatus(error, 400, 403, 413, 422)) throw error;
        refusals.set(`${site.name}/${name}`, clip(`the hub refuses the write: ${messageOf(error)}`) ?? '');
      }
    }
    const limit = pLimit(WRITES_AT_ONCE);
    const results = await Promise.allSettled(sites.map((site) => limit(() => visit(site))));
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  async function reconcile(name: string): Promise<void> {
    const rollout = await client.get({ ...ROLLOUTS, name });
    if (!rollout || rollout.metadata.deletionTimestamp) return;
    queue.add(name, RECHECK_MS);
    const stored = takeOver(rollout.status ?? {}, rollout.spec as object);
    const refuse = async (message: string): Promise<void> => {
      await storeStatus(session, rollout, { ...stored, phase: 'Invalid', message }, now());
      const recalls = recallsOf(stored, sitesOf(name));
      await writeAll(name, [...recalls.keys()], recalls);
    };

    const { data: spec, error } = rolloutSpec.safeParse(rollout.spec);
    if (!spec)
      return refuse(
        `${formatPath(['spec', ...(error.issues[0]?.path ?? []).map(String)])}: ${error.issues[0]?.message}`,
      );
    const secrets = await readSources(client, spec.secrets);
    if (typeof secrets === 'string') return refuse(secrets);
    const sites = sitesOf(name);
    const selected = new Set(sites.filter(({ labels }) => selects(spec.sites, labels)));
    const fault = faultOf(spec, [...selected]);
    if (fault) return refuse(fault);

    const { status, recalls, grants } = nextStep(spec, stored, sites, now());
    await storeStatus(session, rollout, status, now());
    if (status.halted || status.completed || status.revision !== stored.revision)
      for (const site of sites) refusals.delete(`${site.name}/${name}`);

    // A site's own vars do not wait for a revision or a wave.
    const withNewVars = [...selected]
      .filter(({ pxe, vars = {} }) => pxe?.rollout && newVars(pxe.rollout.vars, vars).length > 0)
      .map((site): [SiteReport, Write] => [site, { kind: 'vars' }]);
    const writes = new Map([
      ...withNewVars.slice(0, SITES_PER_PASS),
      ...recalls,
      ...[...grants].slice(0, SITES_PER_PASS),
    ]);
    const [specOf, allowed] = [specsOf(spec), secretsFor(spec)];
    const secretsOf = (site: SiteReport): KubeObject[] => {
      const write = writes.get(site);
      const given = write?.kind === 'give' ? write.spec : undefined;
      if (secrets.length === 0 || !selected.has(site) || !(given ?? site.pxe?.rollout)) return [];
      const names = [...secretNames(given ?? {}), ...allowed(specOf(site.labels), site.pxe?.secrets ?? [])];
      return secrets.filter(({ metadata }) => names.includes(metadata.name));
    };
    await writeAll(name, [...new Set([...writes.keys(), ...selected])], writes, secretsOf);
    if (status.wave !== stored.wave) queue.add(name, GATHER_MS);
  }

  const queue = session.queue(reconcile);
  const lookAgain = (): void => rollouts.forEach((_, name) => queue.add(name, GATHER_MS));
  changes.on(lookAgain, signal);
  reports.onChange(lookAgain, signal);
  lookAgain();
}

/** Fails if the rollout has changed since it was read. A new message is also an Event. */
async function storeStatus(
  { client, log }: Session,
  rollout: KubeObject,
  progress: Partial<RolloutStatus> & Pick<Step['status'], 'phase' | 'message'>,
  nowMs: number,
): Promise<void> {
  const { name, uid, generation: observedGeneration } = rollout.metadata;
  const stored = (rollout.status ?? {}) as Partial<RolloutStatus>;
  const { phase, message, revision } = progress;
  const time = isoSeconds(nowMs);
  const conditions = (['Complete', 'Halted'] as const).map((type) => {
    const status = phase === type ? 'True' : 'False';
    const since = stored.conditions?.find(
      (old) => old.type === type && old.status === status,
    )?.lastTransitionTime;
    return { type, status, reason: phase, message, observedGeneration, lastTransitionTime: since ?? time };
  });
  const status = { ...progress, observedGeneration, conditions };
  if (stableJson(status) === stableJson(stored)) return;
  await client.update({ ...rollout, status }, 'status');
  if (message === stored.message && revision === stored.revision) return;

  log.info({ rollout: name, revision, phase, detail: message }, 'rollout');
  await client
    .create({
      apiVersion: 'v1',
      kind: 'Event',
      // Kubernetes keeps the Events of cluster-scoped objects in `default`.
      metadata: { name: `${name}.${Math.round(nowMs).toString(16)}`, namespace: 'default' },
      involvedObject: { ...refOf(rollout), uid },
      type: phase === 'Halted' || phase === 'Invalid' ? 'Warning' : 'Normal',
      reason: phase,
      message,
      source: { component: 'pxelet-hub' },
      firstTimestamp: time,
      lastTimestamp: time,
    })
    .catch((error: unknown) => log.warn({ error: messageOf(error) }, 'cannot write an Event'));
}
