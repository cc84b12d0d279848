/** One site with both peers and five boxes. Every edit, boot and fault goes through here, and so past the oracle. */
import { EventEmitter, once } from 'node:events';
import { expect } from 'vitest';
import type { NodeControl } from '../../../agent/api/cluster.ts';
import type { MachineStatus } from '../../../agent/api/machine.ts';
import { RESOLVE_ANNOTATION } from '../../../agent/api/names.ts';
import type { Collection, KubeObject } from '../../../agent/api/object.ts';
import { REQUESTS_ANNOTATION } from '../../../agent/api/requests.ts';
import { createEffects } from '../../../agent/daemon/effects.ts';
import type { KubeClient } from '../../../agent/kube/client.ts';
import { createEmitter } from '../../../agent/lib/emitter.ts';
import type { PeerAdapter } from '../../../agent/peers/adapter.ts';
import { clusterAdapter } from '../../../agent/peers/cluster/adapter.ts';
import { hubAdapter } from '../../../agent/peers/hub/adapter.ts';
import { machineCollection } from '../../../agent/peers/machines.ts';
import { runPeer } from '../../../agent/peers/peer.ts';
import type { Site } from '../../../agent/site/site.ts';
import { eventually, letJobsRun } from '../../lab/eventually.ts';
import { createPeer } from '../../peers/sync/peers.ts';
import { observeWrites } from '../../peers/sync/steps.ts';
import { startSite } from '../../site/lone-agent.ts';
import { newBoxes, wireBoxes } from './boxes.ts';
import { createCluster, SITE_LABEL } from './cluster.ts';
import type { Lab } from './lab.ts';
import { createOracle } from './oracle.ts';
import { listingsOf, type PeerName, PEERS, type Place, type Specs, specsOf } from './specs.ts';

export type World = Awaited<ReturnType<typeof createWorld>>;

const QUIET_MS = 15;
const MAX_ROUNDS = 60;

/** What a lost store is refilled from, and what a command at the hub goes by. */
const sharedPart = ({ install, box, order, holds, data }: Partial<MachineStatus> = {}) =>
  JSON.parse(JSON.stringify({ install, box, order, holds, data }));

/** With `hasStamps` its PXEs are meant to have `spec.image`, and otherwise `spec.boot`. */
export async function createWorld(lab: Lab, hasStamps: boolean, note: (event: string) => void = () => {}) {
  const { server } = lab;
  const peers = { cluster: await createPeer(server), hub: await createPeer(server) };
  const labelSelector = `${SITE_LABEL}=${peers.cluster.namespace}`;
  const links = { cluster: new AbortController(), hub: new AbortController() };
  const mended = new EventEmitter();
  const reach = () => PEERS.filter((peer) => !links[peer].signal.aborted);
  const requests = new Set<Promise<unknown>>();
  let [answers, host] = [0, 0];
  let control: NodeControl | undefined;

  function track<T>(request: Promise<T>): Promise<T> {
    requests.add(request);
    return request.finally(() => requests.delete(request) && answers++);
  }
  /** What the peers have, by kind, for as long as nobody has written that kind there. */
  const lists = { cluster: new Map<string, KubeObject[]>(), hub: new Map<string, KubeObject[]>() };
  function tracked(client: KubeClient, where: readonly PeerName[], signal = new AbortController().signal) {
    const step = (name: string) => where.forEach((peer) => lists[peer].delete(name.split(' ')[2]));
    return observeWrites(client, { signal, step }, track);
  }
  const admin = tracked(server.admin, PEERS);

  const scoped = (collection: Collection) =>
    /^(Node|PersistentVolume)$/.test(collection.kind) ? { ...collection, labelSelector } : collection;
  const agentClient: KubeClient = {
    ...server.client,
    list: (collection, ...rest) => server.client.list(scoped(collection), ...rest),
    events: (collection, ...rest) => server.client.events(scoped(collection), ...rest),
    get: async (ref) => (ref.kind === 'CustomResourceDefinition' ? undefined : server.client.get(ref)),
    create: async (object: KubeObject) => (object.kind === 'Event' ? object : server.client.create(object)),
  };

  /** The real adapter, on a link that can be cut. It spares the server CRD checks, boot manifests and Events. */
  function adapterOf(running: Site, peer: PeerName, self: { name: string; machineId: string }): PeerAdapter {
    const useCluster = (next: NodeControl, signal: AbortSignal) => {
      control = { ...next, mayDrain: async () => true };
      signal.addEventListener('abort', () => (control = undefined));
    };
    return {
      ...(peer === 'cluster' ? clusterAdapter(running, self, useCluster) : hubAdapter(running)),
      // A name that two PXEs list is tried again for ever, and the pauses must grow long enough to look like rest.
      backoff: { firstMs: 10, maxMs: 1500 },
      progressDelayMs: 0,
      prepare: undefined,
      collections: [machineCollection(peers[peer].namespace)],
      objectsOf: async () => [],
      async connect(session) {
        if (links[peer].signal.aborted) await once(mended, peer, { signal: session });
        return tracked(agentClient, [peer], AbortSignal.any([session, links[peer].signal]));
      },
    };
  }

  /** The agent gathers progress for some seconds before it tells its peers. Here it does so until the site rests. */
  const [progress, unreported] = [createEmitter<string>(), new Set<string>()];

  const { kubeconfig } = server.api;
  const settings = {
    ...lab.settings,
    cluster: { kubeconfig, namespace: peers.cluster.namespace },
    hub: { kubeconfig, site: peers.hub.namespace },
  };
  const site = await startSite(settings, async (running) => {
    const self = { name: `host-${host}`, machineId: `${host}` };
    if (hasStamps) lab.sharePieces(running);
    running.store.secrets.saveLocal('k3s', { token: 'shared' });
    running.progress.on((pxe) => unreported.add(pxe), running.signal);
    const run = (peer: PeerName) => runPeer({ ...running, progress }, adapterOf(running, peer, self), self);
    await Promise.all(PEERS.map((peer) => run(peer)(running.signal, () => {})));
  });
  if (hasStamps) {
    const [link] = site.links.current();
    site.links.set({ ...link, network: { ...link.network, unknown: 'inspect' } });
  }

  const copies: Record<Place, Specs> = { site: {}, cluster: {}, hub: {} };
  const listed = () => listingsOf(copies.site);
  const boxes = newBoxes();
  const oracle = createOracle(boxes, hasStamps, note);
  const cluster = createCluster(admin, peers.cluster.namespace, boxes, oracle);
  const hardware = wireBoxes(boxes, { site, oracle, hasStamps, listed, works: cluster.works, note });

  async function list(peer: PeerName, kind: string): Promise<KubeObject[]> {
    const before = answers;
    const items =
      lists[peer].get(kind) ??
      (kind === 'Node'
        ? (await server.admin.list({ apiVersion: 'v1', kind, labelSelector })).items
        : await peers[peer].list(kind));
    if (answers === before && requests.size === 0) lists[peer].set(kind, items);
    return items;
  }

  async function read(place: Place): Promise<Specs> {
    if (place !== 'site') return (copies[place] = specsOf(await list(place, 'PXE')));
    const stored = site.site().store.pxes.list();
    return (copies.site = Object.fromEntries(
      stored.flatMap((pxe) => (pxe.deleted ? [] : [[pxe.name, pxe.spec]])),
    ));
  }

  async function expectInStep(peer: PeerName, isAtRest: boolean): Promise<void> {
    const { store, peers: states, leadership } = site.site();
    // A store that is lost before its take-over has reached both peers leaves the operator to ask again.
    if (host > 0 && leadership.displacedBy(peer)) leadership.takeOver();
    expect(states.get(peer)!.link).toBe('connected');
    for (const name of store.pxes.names())
      expect(store.sync[peer].state(name).revision).toBe(store.pxes.revisionOf(name));
    const [pxes, machines] = await Promise.all([list(peer, 'PXE'), isAtRest && list(peer, 'PXEMachine')]);
    copies[peer] = specsOf(pxes);
    expect(pxes.map(({ metadata }) => metadata.name)).toEqual(Object.keys(await read('site')).sort());
    for (const { metadata, status } of pxes) {
      const { deletionTimestamp, annotations = {}, generation } = metadata;
      expect(
        deletionTimestamp ?? annotations[REQUESTS_ANNOTATION] ?? annotations[RESOLVE_ANNOTATION],
      ).toBeFalsy();
      expect(status).toMatchObject({ observedGeneration: generation });
    }
    for (const { metadata, status } of machines ? site.ask().machines() : []) {
      const theirs = machines.find((other) => other.metadata.name === metadata.name)?.status as MachineStatus;
      expect(sharedPart(theirs), `${metadata.name} at the ${peer}`).toMatchObject(sharedPart(status));
    }
    if (peer === 'hub') return;
    const nodes = await list(peer, 'Node');
    const ofNode = ({ metadata: { uid }, status: { conditions, nodeInfo } }) =>
      `${uid} ${conditions[0].status === 'True'} ${nodeInfo.bootID || undefined}`;
    expect(new Set(store.nodes.all().map(({ uid, ready, bootId }) => `${uid} ${ready} ${bootId}`))).toEqual(
      new Set(nodes.map(ofNode as never)),
    );
    expect(new Set(store.volumes.all().map(({ name }) => name))).toEqual(new Set(cluster.volumes.keys()));
    // An etcd member's Node waits for k3s's answer.
    expect(store.removals.all().filter(({ name }) => !store.nodes.get(name)?.member)).toEqual([]);
  }

  /** Waits until each peer in reach has all that the site has, and the site all of theirs. */
  async function sync(isAtRest = false): Promise<void> {
    await eventually(async () => {
      const { planner, machines, store } = site.site();
      await planner.settled();
      machines.tick();
      for (const pxe of isAtRest ? unreported : []) if (unreported.delete(pxe)) progress.emit(pxe);
      for (let seen; seen !== answers || requests.size > 0; await letJobsRun(QUIET_MS)) seen = answers;
      const before = answers;
      await Promise.all(reach().map((peer) => expectInStep(peer, isAtRest)));
      for (const { name, revision, deleted } of store.pxes.list())
        if (!deleted) expect(planner.outcome(name)).toMatchObject({ revision, awaited: [] });
      return answers === before && requests.size === 0;
    }).catch((error) => {
      error.message += ['', ...site.logs.slice(-4).map((line) => JSON.stringify(line))].join('\n');
      throw error;
    });
    await read('site');
    oracle.settled(copies, reach());
  }

  /** Lets the agent, the boxes and the cluster act in turn, until none has more to do. */
  async function settle(): Promise<void> {
    const state = () => JSON.stringify([site.site().store.version(), copies.site, boxes, [...cluster.nodes]]);
    for (let [round, before] = [0, '']; ; round++) {
      await sync();
      if (before === state()) return sync(true);
      expect(round, 'the site comes to rest').toBeLessThan(MAX_ROUNDS);
      before = state();
      const sent = answers;
      await cluster.run(await list('cluster', 'Node'));
      if (answers !== sent) {
        before = '';
        continue;
      }
      await hardware.run();
      if (before !== state()) continue;
      const effects = createEffects(site.site(), hardware.switches, () => control);
      effects.look();
      await effects.settled();
      if (answers === sent && before === state()) return sync(true);
    }
  }

  async function cut(...which: readonly PeerName[]): Promise<void> {
    for (const peer of which) links[peer].abort();
    await Promise.allSettled(requests);
    await eventually(() => which.every((peer) => site.site().peers.get(peer)!.link !== 'connected'));
  }

  /** One link after the other, so that a seed is one history. */
  async function mend(...which: readonly PeerName[]): Promise<void> {
    for (const peer of which.filter((peer) => !reach().includes(peer))) {
      note(`mend: ${peer}`);
      lists[peer].clear();
      links[peer] = new AbortController();
      mended.emit(peer);
      await settle();
    }
  }

  return {
    ...{ hasStamps, note, boxes, oracle, cluster, site, peers, admin, copies },
    ...{ listed, reach, read, sync, settle, cut, mend },
    boot: hardware.boot,
    send: (peer: PeerName, request: Parameters<Lab['transport']['send']>[0]) =>
      track(lab.transport.send(request)).finally(() => lists[peer].clear()),
    /** A machine's name, which no other world on this API server has. */
    nameOf: (suffix: string) => `${peers.cluster.namespace}-${suffix}`,
    statusOf: (name: string) =>
      site
        .ask()
        .machines()
        .find(({ metadata }) => metadata.name === name)?.status,
    /** The next start is on another host. */
    changeHost: () => void host++,
    async close() {
      await cut(...PEERS);
      await site.stop();
    },
  };
}
