import { randomBytes } from 'node:crypto';
import type { BootClient, InstallRecord, MachineStatus } from '../../api/machine.ts';
import type { Clock } from '../../lib/clock.ts';
import { createEmitter, type Emitter } from '../../lib/emitter.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import { fileBoot } from '../../netboot/files.ts';
import { dhcpBoot, type Forecast, forecast } from '../../netboot/offers.ts';
import type { DhcpBoot, FileBoot } from '../../netboot/port.ts';
import type { MachineFacts, NetworkFacts } from '../render/facts.ts';
import type { BootstrapToken } from '../render/join-token.ts';
import type { KnownNode } from '../store/nodes.ts';
import type { Step } from '../store/steps.ts';
import type { Store } from '../store/store.ts';
import type { BootContext, Surroundings } from './context.ts';
import { decide, phaseOf } from './decision.ts';
import { createDiscovery, type Discovery } from './discovery.ts';
import { deriveKeys } from './keys.ts';
import { createLifeCycle } from './life-cycle.ts';
import { type ActiveMachine, buildIndex, type IndexSource, type MachineIndex } from './machine-index.ts';
import { exportedRecord, followMachines, mergeRecords, recordOf } from './records.ts';
import { createStalls } from './stalls.ts';
import { factsOf, seedOf } from './tickets.ts';
import { createTimeline, headline, type Timeline } from './timeline.ts';

export interface Boot extends DhcpBoot, FileBoot {
  index(): MachineIndex;
  /** Serves these PXEs from now on. */
  serve(sources: IndexSource[]): void;
  mergeRecords(theirs: Map<string, InstallRecord>): void;
  /** Each returns whether an install record has changed. */
  nodesListed(all: KnownNode[]): boolean;
  nodesChanged(seen: KnownNode[], gone: string[]): boolean;
  /** Call every second or so: it times installs out, names stalls and writes the timeline. */
  tick(): void;
  statusOf(active: ActiveMachine): MachineStatus;
  forecast(client: BootClient): Forecast;
  /** Changes when `facts` would give other tokens. */
  seedOf(active: ActiveMachine): string;
  facts(active: ActiveMachine, network: NetworkFacts): MachineFacts;
  /** The token that the cluster must know for the machine to join, while it needs one. */
  joinToken(active: ActiveMachine): BootstrapToken | undefined;
  timeline: Timeline;
  discovery: Discovery;
  /** Fires when the discovered machines have changed. */
  onDiscovery: Emitter<void>['on'];
}

export function createBoot(store: Store, surroundings: Surroundings, clock: Clock, log: Log): Boot {
  const siteKey = store.facts.get('siteKey') ?? randomBytes(32).toString('hex');
  store.facts.set('siteKey', siteKey);

  let index = buildIndex([]);
  let unreviewed = false;
  /** From a tick that could not write until one that could. */
  let unwritten = false;
  const timeline = createTimeline(store.steps, clock, log);
  const lifeCycle = createLifeCycle(store, clock, timeline);
  const stalls = createStalls(clock, timeline);
  const discovery = createDiscovery(store.discovered, clock);
  const discoveries = createEmitter();
  const context: BootContext = {
    ...surroundings,
    store,
    clock,
    siteKey,
    lifeCycle,
    timeline,
    stalls,
    discovery,
    index: () => index,
    reviewed: () => !unreviewed && !unwritten && !store.readOnly,
    inTime: lifeCycle.inTime,
  };

  function reviewRecords(): void {
    unreviewed = true;
    followMachines(store.installs, store.nodes, index.listed);
    lifeCycle.advance(index);
    unreviewed = false;
  }

  function nodesChanged(seen: KnownNode[], gone: string[]): boolean {
    const before = store.installs.version();
    if (!store.nodes.update(seen, gone)) return false;
    // After a power cut every Node changes. Only one without a record needs the whole review.
    const needsRecord = ({ name }: KnownNode): boolean =>
      !store.installs.get(name) && index.listed.some((entry) => entry.name === name && entry.mayPresume);
    if (seen.some(needsRecord)) reviewRecords();
    else lifeCycle.advance(index);
    return store.installs.version() !== before;
  }

  function statusOf(active: ActiveMachine): MachineStatus {
    const phase = phaseOf(store, active);
    const decision = phase === 'Pending' ? decide(context, active) : undefined;
    const record = recordOf(store.installs, active.machine);
    const step = timeline.last(active.machine.name);
    return {
      phase,
      waiting: decision?.boot === 'disk' ? decision.reason : undefined,
      stall: stalls.of(active.machine.name) ?? (step?.kind === 'stalled' ? step.message : undefined),
      lastStep: step && summarize(step),
      install: record && exportedRecord(record),
    };
  }

  return {
    ...dhcpBoot(context),
    ...fileBoot(context),
    index: () => index,
    serve(sources) {
      index = buildIndex(sources);
      discovery.remove((mac) => index.byMac.has(mac));
      try {
        reviewRecords();
      } catch (error) {
        log.error(
          { error: messageOf(error) },
          'cannot update the install records; no install starts until they are',
        );
      }
    },
    mergeRecords(theirs) {
      mergeRecords(store.installs, theirs);
      reviewRecords();
    },
    nodesListed(all) {
      if (!store.facts.get('nodesListed')) lifeCycle.claimOldNodes(all, index);
      store.facts.set('nodesListed', 'yes');
      const present = new Set(all.map(({ name }) => name));
      return nodesChanged(
        all,
        store.nodes.names().filter((name) => !present.has(name)),
      );
    },
    nodesChanged,
    tick() {
      stalls.check();
      unwritten = true;
      if (unreviewed) reviewRecords();
      else lifeCycle.advance(index);
      timeline.flush();
      const discovered = discovery.flush();
      unwritten = false;
      if (discovered) discoveries.emit();
    },
    statusOf,
    forecast: (client) => forecast(context, client),
    seedOf: (active) => seedOf(context, active),
    facts: (active, network) => factsOf(context, deriveKeys(siteKey, seedOf(context, active)), network),
    joinToken(active) {
      if (!active.plan.spec.k3s) return undefined;
      const phase = phaseOf(store, active);
      // A diskless machine joins anew at every boot. One that was found installed has no token of ours.
      const joining = phase !== 'Ready' && recordOf(store.installs, active.machine)?.seed;
      const needed = phase === 'Pending' || phase === 'Booted' || joining;
      return needed ? deriveKeys(siteKey, seedOf(context, active)).join : undefined;
    },
    timeline,
    discovery,
    onDiscovery: discoveries.on,
  };
}

function summarize({ at, kind, message }: Step): MachineStatus['lastStep'] {
  return { at: new Date(at).toISOString(), kind, message: headline(message) };
}
