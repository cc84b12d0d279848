/** The agent's process around the real core: its store, its peers and its watch of the cluster, without their I/O. */
import { type KnownNode, VOLUME_KINDS } from '../../agent/api/cluster.ts';
import type { PeerName } from '../../agent/api/names.ts';
import { boxOf, seatOf } from '../../agent/site/boxes/identity.ts';
import { boxesIn, boxesInRow, learnBox, recordsOf } from '../../agent/site/boxes/records.ts';
import { type Authority, type Core, createCore } from '../../agent/site/operations/core.ts';
import { isDispensable } from '../../agent/site/operations/servers.ts';
import { createFences } from '../../agent/site/requests/fences.ts';
import { orderOf } from '../../agent/site/requests/requests.ts';
import { type Ledger, scratchLedger } from '../../agent/site/store/ledger.ts';
import { hasQuorum, type Node, removeNode, settleCluster, uncordon } from './k3s.ts';
import { indexOf, planOf, type Revision, versionOf } from './plans.ts';
import { type Box, entriesIn, type Pxe, wallMs, type World } from './world.ts';

interface Store {
  ledger: Ledger;
  revisions: Revision[];
  /** Orders the edits of all stores and copies. */
  editedAt: number;
  /** The keys that nodes know the agent by. New installs get the first. */
  keys: number[];
}

interface PeerCopy {
  pxes: Pxe[];
  editedAt: number;
  keys?: number[];
  records: Parameters<Core['learnFrom']>[1];
  orders: Parameters<Core['learnFrom']>[2];
}

const isPlanned = ({ pxe, planned }: Revision) => planned?.revision === pxe;

const isoOf = (ms: number) => new Date(ms).toISOString();

const newStore = (world: World): Store => ({
  ledger: scratchLedger(),
  revisions: [],
  editedAt: 0,
  keys: [world.serial()],
});

export class Agent {
  /** Absent while the process is down. */
  core?: Core;
  store: Store;
  backup?: Store;
  /** The peers that a standby has not read since it took over with a store that had fallen behind. */
  private unread = new Set<PeerName>();
  private isBehind = false;
  readonly peers: PeerName[];
  private readonly copies: Partial<Record<PeerName, PeerCopy>> = {};
  /** What the watch has delivered. Absent while there is no watch. */
  private shown?: { cluster: unknown; nodes: Map<string, string>; volumes?: string };

  constructor(private readonly world: World) {
    const { k3s, hub } = world.setup;
    this.peers = [...(k3s === 'seen' ? ['cluster' as const] : []), ...(hub ? ['hub' as const] : [])];
    this.store = newStore(world);
    this.fences.raise('new');
  }

  get fences() {
    return createFences(this.store.ledger, this.peers);
  }

  get pxes() {
    return this.store.revisions.map(({ pxe }) => pxe);
  }

  get isWatching() {
    return this.shown !== undefined;
  }

  get lacksLease() {
    return !!this.world.setup.failover && !this.isWatching;
  }

  get isPlanned() {
    return this.store.revisions.every(isPlanned);
  }

  start() {
    const { world } = this;
    this.core = createCore({
      ledger: this.store.ledger,
      fences: this.fences,
      clock: { now: () => wallMs(world), monotonic: () => world.elapsedMs },
      note: (machine, kind, message) => world.log(`agent: ${kind}`, `${machine} ${message}`),
      hasCluster: this.peers.includes('cluster'),
      hasBooted: () => false,
      sourceOf: () => 'site',
      isWritable: () => true,
      holdsLease: () => !this.lacksLease,
    });
    this.serve();
  }

  stop() {
    this.core = this.shown = undefined;
  }

  serve() {
    this.core!.serve(indexOf(this.store.revisions));
  }

  /** The machine that is served under this name, or to this box. */
  seatOf(which: string | Box) {
    const { view } = this.core!;
    const { byName, byMac } = view.index;
    const active =
      typeof which === 'string' ? byName.get(which) : which.macs.map((mac) => byMac.get(mac)).find(Boolean);
    return active && seatOf(view, active);
  }

  /** Whether the next step of the box's operation may be an answer to its node service. */
  awaits(box: Box) {
    const { operations } = this.store.ledger;
    const operation =
      this.core && operations.all().length > 0 && operations.get(this.seatOf(box)?.box.id ?? '');
    return !!operation && (operation.step === 'trial' || operation.request.kind === 'Retire');
  }

  /** Commits an edit. Its plan follows at once, unless it `lags`. */
  save(pxes: Pxe[], authority?: Authority, lags = false) {
    const { store } = this;
    store.editedAt = this.world.serial();
    store.revisions = pxes.map((pxe) => ({
      ...store.revisions.find((old) => old.pxe.name === pxe.name),
      pxe,
    }));
    // The agent always serves the edit before its plan. Doing so only at times saves a review.
    if (lags || this.world.dice.chance(0.25)) this.core!.asking(authority, () => this.serve());
    if (!lags) this.core!.asking(authority, () => this.plan() || this.serve());
  }

  /** Says whether there was anything to plan. */
  plan() {
    const { store, world } = this;
    if (this.isPlanned) return false;
    store.revisions = store.revisions.map((one) =>
      isPlanned(one) ? one : { pxe: one.pxe, planned: planOf(world, one.pxe) },
    );
    this.serve();
    return true;
  }

  reaches(peer: PeerName) {
    const { cut, cluster } = this.world;
    return !!this.core && this.peers.includes(peer) && !cut[peer] && (peer === 'hub' || hasQuorum(cluster));
  }

  /** Reads a peer that is still fenced, and then gives it the site's files and records. */
  sync(peer: PeerName) {
    if (!this.reaches(peer) || (peer === 'cluster' && this.lacksLease)) return;
    const { core, store, world, fences } = this;
    const copy = this.copies[peer];
    if (this.unread.delete(peer) || fences.causeAt(peer)) {
      world.log('a peer is read', peer);
      if (copy) {
        store.keys = [...new Set([...(copy.keys ?? []), ...store.keys])];
        world.oracle.recalls(peer);
        core!.learnFrom(peer, copy.records, copy.orders);
      }
      if (copy && copy.editedAt > store.editedAt) {
        world.oracle.reverts(copy.pxes, peer);
        this.save(copy.pxes);
        store.editedAt = copy.editedAt;
      }
      fences.lift(peer);
      if (store.revisions.length > 0) this.serve();
    }
    const entries = entriesIn(this.pxes);
    this.copies[peer] = {
      pxes: this.pxes,
      editedAt: store.editedAt,
      keys: peer === 'cluster' ? store.keys : undefined,
      records: entries.flatMap((entry) => boxesIn(entry.name, recordsOf(store.ledger, entry as never))),
      orders: entries.flatMap((entry) => {
        const order = orderOf(store.ledger, boxOf(store.ledger, entry as never), entry.name);
        return order ? [[entry.name, order]] : [];
      }) as never,
    };
    world.oracle.copies(peer);
  }

  /** Sends an edit to the hub without the status, which in the real agent follows later. */
  sendFiles() {
    if (!this.reaches('hub') || this.fences.causeAt('hub') || this.unread.has('hub')) return;
    this.copies.hub = {
      records: [],
      orders: [],
      ...this.copies.hub,
      pxes: this.pxes,
      editedAt: this.store.editedAt,
    };
  }

  backUp() {
    this.backup = { ...this.store, ledger: scratchLedger(this.store.ledger) };
    this.world.oracle.copies('backup');
  }

  loseStore() {
    this.stop();
    this.store = newStore(this.world);
    this.fences.raise('new');
    this.world.oracle.forgets();
  }

  /** `pxelet restore` keeps the records of the store that it replaces, if there is one. */
  restore(hasOldStore: boolean) {
    const { oracle } = this.world;
    const later = hasOldStore ? this.store.ledger.boxes.all().flatMap(boxesInRow) : [];
    this.stop();
    this.store = { ...this.backup!, ledger: scratchLedger(this.backup!.ledger) };
    this.fences.raise('restored');
    for (const record of later) learnBox(this.store.ledger, record);
    oracle.forgets(hasOldStore);
    oracle.recalls('backup');
    oracle.reverts(this.pxes, 'backup');
  }

  /** A standby that is in step has every commit, and none of what the process had in memory. */
  failOver() {
    this.stop();
    this.store = { ...this.store, ledger: scratchLedger(this.store.ledger) };
    this.start();
  }

  /** The backup stands for the store of a standby that was dropped. Only the Lease shows that it is behind. */
  failOverBehind() {
    const { oracle } = this.world;
    this.stop();
    this.store = { ...this.backup!, ledger: scratchLedger(this.backup!.ledger) };
    [this.isBehind, this.unread] = [true, new Set(this.peers)];
    oracle.forgets();
    oracle.recalls('backup');
    oracle.reverts(this.pxes, 'backup');
    this.start();
  }

  private findItselfBehind() {
    const { oracle } = this.world;
    this.world.log('the Lease shows that the store is behind');
    this.isBehind = false;
    this.stop();
    this.fences.raise('takeOver');
    oracle.forgets(true);
    oracle.reverts(this.pxes, 'backup');
    this.start();
  }

  /** Lets the cluster settle, and tells the core what has changed in it. */
  watch() {
    const { world } = this;
    settleCluster(world);
    if (this.isBehind && this.reaches('cluster')) this.findItselfBehind();
    const { core } = this;
    if (!core) return;
    if (this.shown && (!this.reaches('cluster') || this.shown.cluster !== world.cluster)) {
      this.shown = undefined;
      world.log('k3s is away');
      core.clusterLost();
    }
    if (!this.reaches('cluster')) return;

    const { cluster } = world;
    const before = this.shown;
    const shown = (this.shown = before ?? { cluster, nodes: new Map() });
    const changed = [...cluster!.nodes.values()].filter((node) => {
      const state = `${node.uid} ${node.ready} ${node.boot} ${node.cordon === 'hand'} ${node.isLeaving}`;
      return shown.nodes.get(node.name) !== state && shown.nodes.set(node.name, state);
    });
    const gone = [...shown.nodes.keys()].filter(
      (name) => !cluster!.nodes.has(name) && shown.nodes.delete(name),
    );
    if (!before) this.list(changed);
    else if (changed.length + gone.length > 0) core.nodesChanged(changed.map(known), gone);
    this.showVolumes();
  }

  private list(nodes: Node[]) {
    const host = { name: 'host', uid: 'host', ready: true, server: true, own: true };
    this.core!.nodesListed([...nodes.map(known), ...(this.world.cluster!.isExternal ? [host] : [])]);
    const operations = this.store.ledger.operations.all();
    for (const { name } of nodes)
      if (!operations.some(({ node }) => node?.name === name)) uncordon(this.world, name);
  }

  private showVolumes() {
    const { volumes } = this.world.cluster!;
    const state = volumes.map(({ name, copies }) => `${name} ${copies.length}`).join();
    if (state === this.shown!.volumes) return;
    this.shown!.volumes = state;
    const all = volumes.flatMap(({ name, kind, path, copies }) =>
      copies.map(({ system, builtMs }) => ({
        kind: kind === 'local' ? ('PersistentVolume' as const) : ('Replica' as const),
        name: `${name}${system.hostname}`,
        node: system.hostname,
        of: name,
        path,
        healthyAt: isoOf(builtMs),
      })),
    );
    for (const kind of VOLUME_KINDS)
      this.core!.volumesListed(
        kind,
        all.filter((volume) => volume.kind === kind),
      );
  }

  /** Deletes the old Nodes of the installs that have begun. */
  removeOldNodes() {
    const { ledger } = this.store;
    for (const node of ledger.removals.all()) {
      const isDue = this.isWatching && this.reaches('cluster') && isDispensable(ledger, node);
      if (isDue && removeNode(this.world, node)) ledger.removals.delete(node.uid);
    }
  }
}

function known({ name, uid, ready, boot, image, system, createdMs, cordon, isLeaving }: Node): KnownNode {
  const isRemoved = isLeaving && !system.cluster!.members.includes(system);
  const server = system.role === 'server' || undefined;
  return {
    name,
    uid,
    ready,
    server,
    member: server && (isRemoved ? 'removed' : isLeaving ? 'ailing' : 'voter'),
    uuid: system.box.uuid,
    bootId: `${system.box.label} ${boot}`,
    version: versionOf(image),
    createdAt: isoOf(createdMs),
    cordonedByHand: cordon === 'hand' || undefined,
  };
}
