/**
 * The core: it keeps the view up to date, and passes each event through `step` into the ledger. It does no I/O of its
 * own, so the model test drives it as the agent does.
 */
import type { KnownNode, KnownVolume, VolumeKind } from '../../api/cluster.ts';
import type { InstallOrder } from '../../api/machine.ts';
import type { PeerName } from '../../api/names.ts';
import { type Clock, systemClock } from '../../lib/clock.ts';
import type { Mac } from '../../lib/mac.ts';
import { backoffMs } from '../../lib/wait.ts';
import { type Finding, healthOf } from '../boxes/health.ts';
import { boxesWith, mergeBoxes, seatsOf } from '../boxes/identity.ts';
import { buildIndex, type MachineIndex } from '../boxes/machine-index.ts';
import { bindNodes, noteVolumes } from '../boxes/nodes.ts';
import { type BoxRecord, learnBox } from '../boxes/records.ts';
import type { Timeline } from '../boxes/timeline.ts';
import type { Signs, View } from '../boxes/view.ts';
import { review } from '../requests/review.ts';
import { createFences, type Fences } from '../requests/fences.ts';
import { type Asker, inheritWipe } from '../requests/requests.ts';
import { type Box, type Ledger, requestsOf, type System } from '../store/ledger.ts';
import { removeOldNodes } from './install-steps.ts';
import { record, step } from './step.ts';
import type { Effect, Event } from './transition.ts';
import { dropLeaseConfirmations } from './waits.ts';

export interface CoreParts {
  ledger: Ledger;
  fences: Fences;
  clock: Clock;
  note: Timeline['add'];
  hasCluster: boolean;
  hasBooted: View['hasBooted'];
  /** Where a PXE's newest revision came from. */
  sourceOf: (pxe: string) => string;
  isWritable: () => boolean;
  /** Only under failover. */
  holdsLease?: () => boolean;
}

/** How an edit was made on site. Its requests wait for no peer. */
export type Authority = 'edit' | 'command';

export interface Core {
  view: View;
  /** Takes in the requests of these entries. Throws if they cannot be stored, and no install starts until they are. */
  serve(index: MachineIndex): void;
  /** Runs a commit whose requests have this authority. */
  asking<T>(authority: Authority | undefined, commit: () => T): T;
  /** For a request that is made now, at this place. */
  askerOf(by: string): Asker;
  /** Commits what the event leads to, and gives what must be done next. */
  dispatch(box: string, event: Event): Effect | undefined;
  /** Call every second or so. */
  tick(): void;
  /** The boxes for which a tick may have an effect. */
  busy(): string[];
  notice(box: string, signs: Signs): void;
  /** Notes why a probe has failed, or that it has not. */
  probed(box: string, request: string, obstacle: string | undefined): Effect | undefined;

  learn(records: BoxRecord[]): void;
  /** The installer has found all these NICs in this box. One of them may be that of an installed box. */
  sawNics(box: Box, nics: readonly Mac[]): void;
  /** Takes in a peer's records and, behind its fence, its open requests. */
  learnFrom(peer: PeerName, records: BoxRecord[], orders?: [machine: string, InstallOrder][]): void;
  nodesListed(all: KnownNode[]): void;
  nodesChanged(seen: KnownNode[], gone: string[]): void;
  /** `undefined`: the agent may not see this kind. */
  volumesListed(kind: VolumeKind, all: KnownVolume[] | undefined): void;
  clusterLost(): void;
}

const SAVE_CLOCKS_MS = 60_000;
const RECHECK = { firstMs: 10_000, maxMs: 120_000 };
/** More than the longest chain of steps that follow each other at once. */
const MAX_STEPS = 12;
const NO_SIGNS: Signs = {};
const TICK = { is: 'tick' } as const;

const hasTimeout = (system: System | undefined): boolean => !!system?.grant || system?.phase === 'Installing';

export function createCore(parts: CoreParts): Core {
  const { ledger, fences, clock, note, hasCluster } = parts;
  const { facts, boxes, nodes } = ledger;
  const saved = (): number[] => (facts.get('clocks') ?? '0 0').split(' ').map(Number);
  const [startedMs = 0, watchedAtStart = 0] = saved();
  const origin = clock.monotonic() - startedMs - 1;
  const signs = new Map<string, Signs>();
  /** The health of each machine that is down, as it was last told. */
  const ailing = new Map<string, Finding>();
  let [watching, reviewed, scanned] = [false, true, ''];
  let isFirstReview = true;
  let lostMs = clock.monotonic();
  let watched = { ms: watchedAtStart, atMs: clock.monotonic() };
  let authority: Authority | undefined;

  const view: View = {
    ledger,
    index: buildIndex([]),
    hasCluster,
    get cluster() {
      return watching ? 'watched' : hasCluster && facts.get('nodesListed') ? 'away' : 'unseen';
    },
    get fence() {
      return fences.reason();
    },
    get canRecord() {
      return reviewed && parts.isWritable();
    },
    get lacksLease() {
      return parts.holdsLease?.() === false;
    },
    get nowMs() {
      return clock.now();
    },
    get runningMs() {
      return Math.floor(clock.monotonic() - origin);
    },
    get awayMs() {
      return view.cluster === 'away' ? clock.monotonic() - lostMs : 0;
    },
    get watchedMs() {
      return Math.floor(watched.ms + (view.cluster === 'away' ? 0 : clock.monotonic() - watched.atMs));
    },
    startedMs,
    signsOf: ({ id }) => signs.get(id) ?? NO_SIGNS,
    hasBooted: parts.hasBooted,
  };

  function setWatching(now: boolean): void {
    watched = { ms: view.watchedMs, atMs: clock.monotonic() };
    if (watching && !now) lostMs = clock.monotonic();
    watching = now;
  }

  /** No stored time may lie ahead of the clocks that the next start goes on from. */
  function saveClocks(): void {
    facts.set('clocks', `${view.runningMs} ${view.watchedMs}`);
    facts.set('latestMs', String(Math.round(Math.max(view.nowMs, Number(facts.get('latestMs') ?? 0)))));
  }

  function commit<T>(work: () => T): T {
    return ledger.transaction(() => {
      const [version, result] = [ledger.version(), work()];
      if (ledger.version() !== version) saveClocks();
      return result;
    });
  }

  const notice = (id: string, more: Signs): void => void signs.set(id, { ...signs.get(id), ...more });

  /** A step may lead straight to the next. */
  function settle(id: string, first: Event): Effect | undefined {
    let event = first;
    for (let steps = 0; steps < MAX_STEPS; steps++, event = TICK) {
      const box = boxes.get(id);
      if (!box) return undefined;
      const [version, transition] = [ledger.version(), step(view, box, event)];
      record(ledger, box, transition);
      const node = transition.box?.system?.boot !== box.system?.boot && nodes.get(box.system?.hostname ?? '');
      if (node && event.is === 'service reported') bindNodes(ledger, [node]);
      if (transition.note) note(box.machine, ...transition.note);
      if (transition.effect ?? ledger.version() === version) return transition.effect;
    }
    return undefined;
  }

  const isBusy = (box: Box): boolean =>
    ledger.operations.get(box.id) !== undefined ||
    requestsOf(ledger, box).length > 0 ||
    hasTimeout(box.system) ||
    (box.marks ?? box.repairs ?? signs.get(box.id)?.downSinceMs) !== undefined;

  /** Notes since when each machine is down, and puts each change of its health on the timeline. */
  function scanHealth(): void {
    const stamp = `${ledger.version()} ${view.cluster}`;
    if (scanned === stamp) return;
    for (const seat of seatsOf(view)) {
      const { id, keptOff } = seat.box;
      const [{ name }, health, was] = [seat.active.machine, healthOf(view, seat), ailing.get(id)];
      if (health.status === 'True' && was?.status === 'False') {
        note(name, 'healthy', 'it is healthy again');
        if (keptOff) settle(id, { is: 'switched by hand', off: false });
      }
      const isDown = /^(Joining|NeverJoined|NodeNotReady|NodeGone)$/.test(health.reason);
      if (isDown && health.status === 'False' && health.reason !== was?.reason)
        note(name, 'unhealthy', health.message);
      if (isDown !== (was !== undefined)) notice(id, { downSinceMs: isDown ? view.watchedMs : undefined });
      if (isDown) ailing.set(id, health);
      else ailing.delete(id);
    }
    scanned = stamp;
  }

  const askerOf = (by: string): Asker => ({
    by,
    at: new Date(view.nowMs).toISOString(),
    inherited: facts.get('unreviewedMerge') ? 'backup' : view.fence && !authority ? 'peer' : undefined,
    command: authority === 'command' || undefined,
  });

  function reviewAll(): void {
    [reviewed, scanned] = [false, ''];
    const askers = new Map<string, Asker>();
    const once = (pxe: string): Asker =>
      askers.get(pxe) ?? (askers.set(pxe, askerOf(parts.sourceOf(pxe))).get(pxe) as Asker);
    commit(() => {
      if (isFirstReview && parts.holdsLease) dropLeaseConfirmations(ledger);
      review(ledger, view.index, once, view.fence !== undefined);
      facts.set('unreviewedMerge', undefined);
    });
    [reviewed, isFirstReview] = [true, false];
    for (const id of signs.keys()) if (!boxes.get(id)) signs.delete(id);
    const unproven = boxes.all().filter(({ system }) => system && system.phase !== 'Ready');
    commit(() => unproven.forEach(({ id }) => settle(id, TICK)));
  }

  function nodesChanged(seen: KnownNode[], gone: string[]): void {
    const isNew = seen.some(({ name, uid }) => nodes.get(name)?.uid !== uid);
    commit(() => {
      for (const name of gone) nodes.delete(name);
      for (const node of seen) nodes.put(node);
      bindNodes(ledger, seen);
      for (const { name } of seen) for (const { id } of boxes.with(`host ${name}`)) settle(id, TICK);
    });
    // A new Node may show that a machine runs already.
    const isUnknown = ({ name }: KnownNode): boolean =>
      boxes.with(name).some(({ entry, system }) => entry && !system);
    if (isNew && seen.some(isUnknown)) reviewAll();
  }

  return {
    view,
    askerOf,
    notice,
    serve(index) {
      view.index = index;
      reviewAll();
    },
    asking(who, work) {
      authority = who;
      try {
        return work();
      } finally {
        authority = undefined;
      }
    },
    dispatch: (box, event) =>
      commit(() => {
        // A recovery that has not been noted yet would otherwise come later, and end the keeping off.
        if (event.is === 'switched by hand') scanHealth();
        return settle(box, event);
      }),
    busy: () => boxes.all().flatMap((box) => (isBusy(box) ? box.id : [])),
    tick() {
      if (!reviewed) reviewAll();
      commit(() => {
        scanHealth();
        const busy = boxes.all().filter(isBusy);
        for (const { id } of busy) settle(id, TICK);
        const isTimed = ({ id, system }: Box): boolean =>
          hasTimeout(system) || (ledger.operations.get(id)?.step ?? 'halted') !== 'halted';
        if (view.runningMs - (saved()[0] ?? 0) >= SAVE_CLOCKS_MS && busy.some(isTimed)) saveClocks();
      });
    },
    probed(box, request, reason) {
      const failures = (signs.get(box)?.obstacle?.failures ?? 0) + 1;
      const untilMs = view.runningMs + backoffMs(failures, RECHECK);
      notice(box, { obstacle: reason === undefined ? undefined : { reason, request, failures, untilMs } });
      return reason === undefined ? commit(() => settle(box, { is: 'probed', request })) : undefined;
    },

    learn(records) {
      const version = ledger.version();
      commit(() => records.forEach((each) => learnBox(ledger, each)));
      if (ledger.version() !== version) reviewAll();
    },
    sawNics(box, nics) {
      const installed = boxesWith(ledger, nics).find(({ system, entry }) => system && !entry);
      if (!installed || !box.id || box.system) return;
      commit(() => mergeBoxes(ledger, installed, box));
      reviewAll();
    },
    learnFrom(peer, records, orders = []) {
      const fenced = fences.causeAt(peer) !== undefined;
      commit(() => {
        for (const each of records) learnBox(ledger, each, fenced);
        const asker = { by: peer, at: new Date(view.nowMs).toISOString() };
        for (const [machine, order] of fenced ? orders : []) inheritWipe(ledger, machine, order, asker);
      });
      reviewAll();
    },
    nodesListed(all) {
      const isFirst = !facts.get('nodesListed');
      setWatching(true);
      // Only the holder of the Lease watches the cluster.
      view.hadLease = true;
      const present = new Set(all.map(({ name }) => name));
      commit(() => {
        if (isFirst) removeOldNodes(view, all);
        facts.set('nodesListed', 'yes');
        const gone = nodes.all().flatMap(({ name }) => (present.has(name) ? [] : name));
        nodesChanged(all, gone);
      });
    },
    nodesChanged,
    volumesListed: (kind, all) => commit(() => noteVolumes(ledger, kind, all)),
    clusterLost: () => setWatching(false),
  };
}

/** For a core that only answers questions: at the hub, or while the agent is stopped. */
export const restingCore = (ledger: Ledger): Core =>
  createCore({
    ...{ ledger, fences: createFences(ledger, []), clock: systemClock, hasCluster: false },
    ...{ note: () => undefined, hasBooted: () => false, sourceOf: () => 'site', isWritable: () => true },
  });
