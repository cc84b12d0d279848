/** The changes of an install record. Each is committed before the caller acts on it. */
import { randomUUID } from 'node:crypto';
import type { Clock } from '../../lib/clock.ts';
import { formatDuration } from '../../lib/units.ts';
import { imageId } from '../render/plan.ts';
import type { Grant, Install } from '../store/installs.ts';
import type { KnownNode } from '../store/nodes.ts';
import type { Store } from '../store/store.ts';
import { isReplacement } from './decision.ts';
import type { ActiveMachine, MachineIndex } from './machine-index.ts';
import { recordOf, union } from './records.ts';
import { headline, type Timeline } from './timeline.ts';

export interface LifeCycle {
  inTime: (install: Install, timeoutMs: number) => boolean;
  start(active: ActiveMachine, keys: { seed: string; token: string }): void;
  retry(grant: Grant): void;
  report: (grant: Grant, outcome: 'done' | 'failed', failure: string) => void;
  /** Ends the installs whose time is up, and marks Ready those whose new Node is. */
  advance(index: MachineIndex): void;
  /** For the first list of Nodes, before the store takes it in. */
  claimOldNodes(listed: KnownNode[], index: MachineIndex): void;
}

export function createLifeCycle(store: Store, clock: Clock, timeline: Timeline): LifeCycle {
  const { installs, nodes, deliveries } = store;
  /** By token. An install that this process started is timed by a clock that cannot jump. */
  const starts = new Map<string, number>();

  function inTime({ grant, startedAt }: Install, timeoutMs: number): boolean {
    const start = grant && starts.get(grant.token);
    const elapsedMs =
      start === undefined ? clock.now() - Date.parse(startedAt ?? '') : clock.monotonic() - start;
    return Math.abs(elapsedMs) < timeoutMs;
  }

  /** A machine that was renamed during its install has a record under each name. */
  const holders = ({ token }: Grant): Install[] =>
    installs.running().filter(({ grant }) => grant?.token === token);

  function start(active: ActiveMachine, { seed, token }: { seed: string; token: string }): void {
    const { plan, planId, machine } = active;
    const { name } = machine;
    const [own, before, oldNode] = [installs.get(name), recordOf(installs, machine), nodes.get(name)];
    const { timeout: timeoutMs, attempts } = plan.spec.install;
    const install: Install = {
      name,
      uid: own?.uid ?? randomUUID(),
      macs: union(own?.macs ?? [], machine.macs),
      hardware: machine.macs,
      reinstall: active.reinstall,
      phase: 'Installing',
      attempts: 1,
      startedAt: new Date(clock.now()).toISOString(),
      image: imageId(plan.assets),
      replaced: before && !isReplacement(active, before),
      oldNode: oldNode?.uid,
      seed,
      grant: {
        token,
        plan: planId,
        machine: name,
        macs: machine.macs,
        installed: active.installed,
        timeoutMs,
        attempts,
      },
    };
    installs.save([install], () => {
      deliveries.clear(token);
      // k3s refuses a name whose Node still exists.
      if (oldNode) nodes.queueDeletion(oldNode);
    });
    starts.set(token, clock.monotonic());
    timeline.add(name, 'installing', `received the installer (attempt 1 of ${attempts})`);
  }

  function retry(grant: Grant): void {
    const next = holders(grant).map((old): Install => ({
      ...old,
      phase: 'Installing',
      attempts: old.attempts + 1,
      reason: undefined,
    }));
    installs.save(next, () => deliveries.clear(grant.token));
    for (const { name, attempts } of next) {
      timeline.add(name, 'installing', `received the installer (attempt ${attempts} of ${grant.attempts})`);
    }
  }

  function report(grant: Grant, outcome: 'done' | 'failed', failure: string): void {
    // A report may be repeated, and a failure after a success must not allow another attempt.
    const open = holders(grant).filter(({ phase }) => phase !== 'Installed');

    const change =
      outcome === 'done'
        ? ({ phase: 'Installed', reason: undefined } as const)
        : ({ phase: 'Failed', reason: headline(failure) } as const);
    installs.save(open.map((install) => ({ ...install, ...change })));
    for (const { name } of holders(grant)) {
      if (outcome === 'done') timeline.add(name, 'installed', 'the installer reported that it is done');
      else timeline.add(name, 'failed', failure);
    }
  }

  function next(install: Install, index: MachineIndex): Install | undefined {
    if (install.phase === 'Ready') return undefined;
    const node = nodes.get(install.name);
    if (node?.ready && node.uid !== install.oldNode)
      return { ...install, phase: 'Ready', reason: undefined, grant: undefined };

    if (!install.grant && install.phase !== 'Installing') return undefined;
    // A record that came from a peer has no grant, so the plan says how long it may take.
    const timeoutMs = install.grant?.timeoutMs ?? index.byName.get(install.name)?.plan.spec.install.timeout;
    if (timeoutMs === undefined || inTime(install, timeoutMs)) return undefined;
    const timedOut = {
      phase: 'Failed',
      reason: `the installer did not report within ${formatDuration(timeoutMs)}`,
    } as const;
    return { ...install, ...(install.phase === 'Installing' && timedOut), grant: undefined };
  }

  function advance(index: MachineIndex): void {
    const moves = [...installs.all()].flatMap((from) => {
      const to = next(from, index);
      return to ? [{ from, to }] : [];
    });
    installs.save(moves.map(({ to }) => to));
    for (const { from, to } of moves) {
      if (from.grant) starts.delete(from.grant.token);
      if (to.phase === 'Ready') timeline.add(to.name, 'ready', 'its Node is Ready');
      else if (to.phase !== from.phase) timeline.add(to.name, 'failed', to.reason ?? '');
    }
  }

  /** The cluster has had no join token of this store yet, so no machine that it installed can have joined. */
  function claimOldNodes(listed: KnownNode[], index: MachineIndex): void {
    for (const node of listed) {
      const install = installs.get(node.name);
      const couldHaveJoined = install?.phase !== 'Installing' && !index.byName.get(node.name)?.plan.spec.k3s;
      if (!install?.seed || couldHaveJoined) continue;
      installs.save([{ ...install, oldNode: node.uid }], () => nodes.queueDeletion(node));
    }
  }

  return { inTime, start, retry, report, advance, claimOldNodes };
}
