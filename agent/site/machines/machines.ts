import { randomBytes } from 'node:crypto';
import { describeBox, type Hardware } from '../../api/hardware.ts';
import { LIMITS } from '../../api/limits.ts';
import {
  type InstallOrder,
  type InstallRecord,
  type MachineStatus,
  WILL_BE_WIPED,
} from '../../api/machine.ts';
import type { PeerName } from '../../api/names.ts';
import type { Clock } from '../../lib/clock.ts';
import { union } from '../../lib/collections.ts';
import { createEmitter, type Emitter } from '../../lib/emitter.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import type { Mac } from '../../lib/mac.ts';
import type { MachineFacts, NetworkFacts } from '../render/facts.ts';
import { type BootstrapToken, formatJoinToken } from '../render/join-token.ts';
import type { KnownNode } from '../store/nodes.ts';
import type { Step } from '../store/steps.ts';
import type { Store } from '../store/store.ts';
import { type BootClients, createBootClients } from './boot-clients.ts';
import { createSightings, doubtAbout } from './boxes.ts';
import { decide, type Decision, isArmed, isReplacement, phaseOf } from './decision.ts';
import { createDeliveries, type Deliveries } from './deliveries.ts';
import { createDiscovery, type Discovery } from './discovery.ts';
import type { Fences } from './fences.ts';
import { createHealth, type Health } from './health.ts';
import { createLifeCycle, type LifeCycle } from './life-cycle.ts';
import { type ActiveMachine, buildIndex, type IndexSource, type MachineIndex } from './machine-index.ts';
import { inheritOrders, orderOf, takeInRequests } from './orders.ts';
import { exportedRecord, type Identity, mergeRecords, recordOf } from './records.ts';
import { haltOf, takeInRestarts } from './restart-requests.ts';
import { createStalls, type Stalls } from './stalls.ts';
import {
  deriveKeys,
  type Keys,
  redeem,
  seedOf,
  type Ticket,
  type TicketContext,
  ticketFor,
} from './tickets.ts';
import { createTimeline, headline, type Timeline } from './timeline.ts';

/** What each machine boots, and what has happened to it. */
export interface Machines {
  index(): MachineIndex;
  /** Serves these PXEs from now on. */
  serve(sources: IndexSource[]): void;
  decide(active: ActiveMachine): Decision;
  statusOf(active: ActiveMachine): MachineStatus;
  /** The parts of a status that a lost store is refilled from. */
  recordsOf(entry: Identity): Pick<MachineStatus, 'install' | 'order'>;

  /** The ticket under which the machine may fetch its image now, if it may. */
  ticketFor(active: ActiveMachine, decision: Decision): Ticket | undefined;
  /** The ticket that a URL's name and token stand for. */
  redeem(name: string, token: string): Ticket | undefined;
  /** The keys that the machine's files are rendered with. */
  keysOf(active: ActiveMachine): Keys;
  facts(machine: Identity, keys: Keys, network: NetworkFacts): MachineFacts;
  /** The tokens that the cluster must know: for the machine's next install, and for the one that it has. */
  joinTokens(active: ActiveMachine): BootstrapToken[];
  health: Health;
  deliveries: Deliveries;
  lifeCycle: Pick<LifeCycle, 'start' | 'retry' | 'restore' | 'report'>;
  /** Says why a machine that may be installed waits in the installer. It holds until its order or plan changes. */
  hold(active: ActiveMachine, reason: string): void;
  sawHardware(macs: readonly Mac[], hardware: Hardware): void;

  /** Notes the SMBIOS UUID of the box that a listed MAC has asked from. */
  sawBox(mac: Mac, uuid: string | undefined): void;
  /** Takes in a peer's install records and, behind its fence, its open orders. */
  learnFrom(peer: PeerName, records: Map<string, InstallRecord>, orders?: Map<string, InstallOrder>): void;
  fences: Fences;
  nodesListed(all: KnownNode[]): void;
  nodesChanged(seen: KnownNode[], gone: string[]): void;
  /** Call every second or so: it times installs out, names stalls and writes the timeline. */
  tick(): void;

  timeline: Timeline;
  stalls: Stalls;
  clients: BootClients;
  discovery: Discovery;
  /** Fires when the discovered machines have changed. */
  onDiscovery: Emitter<void>['on'];
}

const NEXT_BOOT: Record<Decision['boot'], string> = {
  install: WILL_BE_WIPED,
  retry: WILL_BE_WIPED,
  live: 'boots its image from the network',
  disk: 'boots from its disk',
};

export function createMachines(
  store: Store,
  fences: Fences,
  clock: Clock,
  log: Log,
  hasCluster: boolean,
): Machines {
  const siteKey = store.facts.get('siteKey') ?? randomBytes(32).toString('hex');
  store.facts.set('siteKey', siteKey);

  let index = buildIndex([]);
  let lastReviewed = index;
  let unreviewed = false;
  /** True while the last tick could not write to the store. */
  let unwritten = false;
  const timeline = createTimeline(store.steps, clock, log);
  const sightings = createSightings(store);
  const lifeCycle = createLifeCycle(store, clock, timeline, sightings);
  const health = createHealth(store, clock, timeline, hasCluster);
  const stalls = createStalls(clock, timeline);
  const discovery = createDiscovery(store.discovered, clock);
  const discoveries = createEmitter();
  const context: TicketContext = {
    store,
    clock,
    siteKey,
    fences,
    index: () => index,
    reviewed: () => !unreviewed && !unwritten && !store.readOnly,
    inTime: lifeCycle.inTime,
    mayRetry: lifeCycle.mayRetry,
  };

  function reviewRecords(): void {
    unreviewed = true;
    takeInRestarts(store, lastReviewed, index, fences, timeline);
    lastReviewed = index;
    takeInRequests(store, index, fences.reason() !== undefined);
    sightings.flush();
    lifeCycle.advance(index);
    unreviewed = false;
  }

  function review(): void {
    try {
      reviewRecords();
    } catch (error) {
      log.error(
        { error: messageOf(error) },
        'cannot update the install records; no install starts until they are',
      );
    }
  }

  function nodesChanged(seen: KnownNode[], gone: string[]): void {
    if (!store.nodes.update(seen, gone)) return;
    // After a power cut every Node changes. Only one without a record needs the whole review.
    const needsRecord = ({ name }: KnownNode): boolean =>
      !store.installs.get(name) && index.listed.get(name)?.mayPresume === true;
    if (seen.some(needsRecord)) reviewRecords();
    else lifeCycle.advance(index);
  }

  const keysOf = (active: ActiveMachine): Keys => deriveKeys(siteKey, seedOf(context, active));

  function recordsOf(entry: Identity): Pick<MachineStatus, 'install' | 'order'> {
    const [record, order] = [recordOf(store.installs, entry), orderOf(store, entry)];
    return {
      install: record && exportedRecord(record),
      order: order && {
        macs: order.macs,
        reinstall: order.reinstall,
        upgrade: order.upgrade,
        cause: order.cause,
      },
    };
  }

  const holds = new Map<string, { reason: string; key: string | false }>();
  const holdKey = ({ planId }: ActiveMachine, decision: Decision): string | false =>
    decision.boot === 'install' && `${planId} ${decision.order.id} ${decision.order.authority}`;

  /** What someone at the hub needs to find out why a boot went wrong. */
  function diagnosisOf({ machine, plan }: ActiveMachine): Pick<MachineStatus, 'steps' | 'report'> {
    const steps = timeline.recent(machine.name);
    // The values of Secrets were cut when the report came, but one that it quotes in another encoding is missed.
    const mayShare = plan.spec.install.shareLogs || Object.keys(plan.secrets).length === 0;
    const failure = mayShare ? steps.findLast(({ kind }) => kind === 'failed') : undefined;
    const { phase, startedAt = '' } = recordOf(store.installs, machine) ?? {};
    const isCurrent = failure && phase === 'Failed' && failure.at >= Date.parse(startedAt);
    return {
      steps: steps.slice(-LIMITS.sharedSteps).map(summarize),
      report: isCurrent
        ? failure.message.slice(-LIMITS.sharedReportLength).replace(/\p{Surrogate}/gu, '')
        : undefined,
    };
  }

  function statusOf(active: ActiveMachine): MachineStatus {
    const decision = decide(context, active);
    const step = timeline.last(active.machine.name);
    const phase = phaseOf(store, active);
    // While pxelet's own installer is at work, its progress is the news.
    const returns = decision.boot === 'retry' && decision.grant.target && phase === 'Installing';
    const { restart, waiting } = store.power.get(active.machine.name);
    const hold = holds.get(active.machine.name);
    const held = hold?.key === holdKey(active, decision) ? hold.reason : undefined;
    const stall = stalls.of(active.machine.name) ?? (step?.kind === 'stalled' ? step.message : undefined);
    return {
      phase,
      conditions: health.conditionsOf(active, phase),
      armed: !returns && isArmed(decision),
      nextBoot: returns ? 'returns to the installer, to finish its install' : NEXT_BOOT[decision.boot],
      waiting: decision.boot === 'disk' && decision.waits ? decision.reason : (held ?? waiting),
      restart: restart && { cause: restart.cause, step: restart.step },
      halted: haltOf(store, active)?.reason,
      hardware: store.hardware.of(active.machine.macs),
      stall,
      lastStep: step && summarize(step),
      ...((phase === 'Failed' || stall) && diagnosisOf(active)),
      ...recordsOf(active.machine),
    };
  }

  return {
    index: () => index,
    serve(sources) {
      index = buildIndex(sources);
      for (const { mac, uuid } of discovery.list()) if (index.byMac.has(mac)) sightings.note(mac, uuid);
      discovery.remove((mac) => index.byMac.has(mac));
      review();
    },
    sawBox(mac, uuid) {
      sightings.note(mac, uuid);
      const order = store.orders
        .of(index.byMac.get(mac)?.machine.name ?? '')
        .find(({ macs }) => macs.includes(mac));
      // A doubt must be on record before the box asks for its script.
      if (uuid && order && order.uuid !== uuid && doubtAbout(store, index, { ...order, uuid })) review();
    },
    learnFrom(peer, records, orders = new Map()) {
      const fenced = fences.causeAt(peer) !== undefined;
      store.transaction(() => {
        mergeRecords(store, records, fenced);
        if (fenced)
          inheritOrders(
            store,
            [...orders].map(([machine, order]) => ({ machine, ...order })),
          );
      });
      reviewRecords();
    },
    fences,
    recordsOf,
    nodesListed(all) {
      if (!store.facts.get('nodesListed')) lifeCycle.deleteOldNodes(all);
      store.facts.set('nodesListed', 'yes');
      health.watching = true;
      const present = new Set(all.map(({ name }) => name));
      nodesChanged(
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
      health.tick(index);
      sightings.flush();
      timeline.flush();
      const discovered = discovery.flush();
      if (discovered) store.hardware.keep((mac) => index.byMac.has(mac) || discovery.get(mac) !== undefined);
      unwritten = false;
      if (discovered) discoveries.emit();
    },
    statusOf,
    decide: (active) => decide(context, active),
    ticketFor: (active, decision) => ticketFor(context, active, decision),
    redeem: (name, token) => redeem(context, name, token),
    keysOf,
    facts: ({ macs }, { token, join }, network) => ({
      hardware: store.hardware.of(macs),
      network,
      token,
      joinToken: formatJoinToken(join, store.facts.get('caHash')),
    }),
    deliveries: createDeliveries(context, lifeCycle, timeline),
    lifeCycle,
    hold(active, reason) {
      const { name } = active.machine;
      if (holds.get(name)?.reason !== reason || timeline.last(name)?.kind !== 'waiting')
        timeline.add(name, 'waiting', `waits: ${reason}`);
      holds.set(name, { reason, key: holdKey(active, decide(context, active)) });
    },
    sawHardware(macs, hardware) {
      const name = macs[0] && index.byMac.get(macs[0])?.machine.name;
      if (!store.hardware.save(macs, hardware)) return;
      if (name) timeline.add(name, 'hardware', `reported its hardware: ${describeBox(hardware)}`);
      else discoveries.emit();
    },
    stalls,
    clients: createBootClients(clock),
    joinTokens(active) {
      if (!active.plan.spec.k3s || active.machine.role === 'server') return [];
      const [phase, record] = [phaseOf(store, active), recordOf(store.installs, active.machine)];
      // A diskless machine joins anew at every boot.
      const next = phase === 'Pending' || phase === 'Booted' ? [seedOf(context, active)] : [];
      // k3s falls back on its token when its Node is gone. A machine that was found installed has no token of ours.
      const hasJoined = record?.phase === 'Ready' && store.nodes.get(active.machine.name);
      const present = record?.seed && !hasJoined && !isReplacement(active, record) ? [record.seed] : [];
      return union(next, present).map((seed) => deriveKeys(siteKey, seed).join);
    },
    health,
    timeline,
    discovery,
    onDiscovery: discoveries.on,
  };
}

function summarize({ at, kind, message }: Step): NonNullable<MachineStatus['lastStep']> {
  return { at: new Date(at).toISOString(), kind, message: headline(message) };
}
