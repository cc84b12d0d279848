/** Which Node runs on which box, and what data it holds. A Node keeps the name of its install through any rename. */
import { posix } from 'node:path';
import {
  ANY_NODE,
  type KnownNode,
  type KnownVolume,
  VOLUME_KINDS,
  type VolumeKind,
} from '../../api/cluster.ts';
import { isKept } from '../plan/layout.ts';
import type { Box, Ledger } from '../store/ledger.ts';
import { areOtherUuids, boxesWithUuid, isSameUuid } from './identity.ts';
import { remembered, type View } from './view.ts';

export const nodeNamed = ({ ledger, cluster }: View, name: string): KnownNode | undefined =>
  cluster === 'unseen' ? undefined : ledger.nodes.get(name);

export function nodeOf(view: View, { node }: Box): KnownNode | undefined {
  const known = node && nodeNamed(view, node.name);
  return known?.uid === node?.uid ? known : undefined;
}

/** The box that a Node runs on, if it is one of the site's. */
export function hostOf(ledger: Ledger, node: KnownNode): Box | undefined {
  const named = ledger.boxes.with(`host ${node.name}`).filter(({ system }) => system?.oldNode !== node.uid);
  const running = node.bootId && named.find(({ system }) => system?.boot === node.bootId);
  if (running) return running;
  const replaced = ledger.boxes.with(node.name).filter(({ system, entry }) => !system && !entry);
  const [proven, another] = [...named, ...replaced].filter(({ uuid }) => isSameUuid(uuid, node.uuid));
  // A Node passes to another box only if that one's kubelet takes it over.
  const isBound = (box: Box): boolean =>
    box.node?.uid === node.uid && (named.length === 1 || !areOtherUuids(box.uuid, node.uuid));
  const known = (another ? undefined : proven) ?? named.find(isBound);
  if (known) return known;

  // A record of format 12 does not say under which name a box was installed.
  const [renamed, rival] = proven ? [] : boxesWithUuid(ledger, node.uuid);
  const isFree = ({ system }: Box): boolean =>
    system?.oldNode !== node.uid && !isSameUuid(ledger.nodes.get(system?.hostname ?? '')?.uuid, node.uuid);
  if (renamed && !rival && isFree(renamed)) return renamed;
  // Of the boxes that were installed under one name, the last is the likeliest, if its UUID and its install allow that.
  const isAlike = ({ uuid }: Box): number => Number(uuid === node.uuid);
  const isWhole = ({ system }: Box): number => Number(!system?.isBroken);
  const serialOf = ({ system }: Box): number => system?.serial ?? 0;
  return named.toSorted(
    (a, b) => isAlike(b) - isAlike(a) || isWhole(b) - isWhole(a) || serialOf(b) - serialOf(a),
  )[0];
}

/** Another listed box that may run this one's Node: it was installed under the same name, and no UUID tells them apart. */
export function rivalOf(view: View, box: Box): Box | undefined {
  const node = nodeOf(view, box);
  if (!node || isSameUuid(box.uuid, node.uuid) || (node.bootId && node.bootId === box.system?.boot))
    return undefined;
  const mayHost = ({ id, entry, system, uuid }: Box): boolean =>
    id !== box.id &&
    !!entry &&
    !system?.isBroken &&
    system?.oldNode !== node.uid &&
    !areOtherUuids(uuid, node.uuid);
  return view.ledger.boxes.with(`host ${node.name}`).find(mayHost);
}

/** Records which box each of these Nodes runs on. */
export function bindNodes(ledger: Ledger, nodes: readonly KnownNode[]): void {
  for (const node of nodes) {
    const { name, uid } = node;
    const box = ledger.removals.get(uid) ? undefined : hostOf(ledger, node);
    if (!box?.system) continue;
    for (const other of ledger.boxes.with(`host ${name}`))
      if (other.id !== box.id && other.node?.uid === uid) ledger.boxes.put({ ...other, node: undefined });
    if (box.node?.uid === uid) continue;
    const system = { ...box.system, hostname: name };
    ledger.boxes.put({ ...box, node: { name, uid }, uuid: box.uuid ?? node.uuid, system });
  }
}

/**
 * The Nodes that must go when a box is installed under a name: its own, and one of that name, which k3s would refuse
 * to give away. The Node of another listed machine is not this one's to delete.
 */
export function oldNodesOf(view: View, box: Box, name: string): KnownNode[] {
  const [own, namesake] = [nodeOf(view, box), nodeNamed(view, name)];
  const { ledger } = view;
  const isFree =
    namesake && namesake !== own && (ledger.removals.get(namesake.uid) ?? !hostOf(ledger, namesake)?.entry);
  return [own, isFree ? namesake : undefined].filter((node) => node !== undefined);
}

/** A Node of another name with the box's UUID, as a lost store may have installed. That is too little proof to delete it. */
export const lookalikeOf = ({ ledger }: View, box: Box): KnownNode | undefined =>
  ledger.nodes.all().find(({ name, uuid }) => name !== box.machine && isSameUuid(box.uuid, uuid));

/** A box that was found installed may run a Node of any name. These are the Nodes that no other box accounts for. */
export function strayNodesOf(view: View, box: Box): KnownNode[] {
  if (box.system?.attempts !== 0 || view.cluster === 'unseen' || nodeOf(view, box)) return [];
  const { ledger } = view;
  const unbound = remembered(view, 'unbound nodes', () =>
    ledger.nodes.all().filter((node) => hostOf(ledger, node)?.node?.uid !== node.uid),
  );
  return unbound.filter(
    (node) => !areOtherUuids(box.uuid, node.uuid) && (hostOf(ledger, node) ?? box).id === box.id,
  );
}

/** Replaces the volumes of one kind. `undefined`: the agent may not see them. */
export function noteVolumes(
  { volumes, facts }: Ledger,
  kind: VolumeKind,
  all: KnownVolume[] | undefined,
): void {
  const present = new Set(all?.map(({ name }) => name));
  for (const old of volumes.all())
    if (old.kind === kind && !present.has(old.name)) volumes.delete(`${kind} ${old.name}`);
  for (const volume of all ?? []) volumes.put(volume);
  facts.set(`listed.${kind}`, all && 'yes');
}

export const hasSeenVolumes = ({ ledger }: View): boolean =>
  VOLUME_KINDS.every((kind) => ledger.facts.get(`listed.${kind}`));

/** The volumes that exist only on a box's disk, in words. With `kept`, only those that an upgrade in place would leave behind. */
export function volumesOn(view: View, box: Box, kept?: readonly string[]): string[] {
  const { ledger } = view;
  const name = box.system?.hostname;
  // Where another box has taken the name over, a volume may be on either.
  if (!name || view.cluster === 'unseen') return [];

  /** A replica that is older than its Node was on a disk that has been wiped since. */
  function isElsewhere({ kind, node, healthyAt = '' }: KnownVolume): boolean {
    const { ready, uid = '', createdAt = '' } = ledger.nodes.get(node) ?? {};
    return (
      kind === 'Replica' && node !== name && !!ready && !ledger.removals.get(uid) && healthyAt >= createdAt
    );
  }
  const unplaced = box.node ? ledger.volumes.with(ANY_NODE) : [];
  return remembered(view, `volumes ${box.id} ${kept?.join()}`, () =>
    [...ledger.volumes.with(name), ...unplaced]
      // A volume without a folder belongs to a driver with a disk of its own.
      .filter(({ path }) => !kept || (path !== undefined && !isKept(posix.normalize(path), kept)))
      .flatMap(({ kind, of }) => {
        if (kind === 'PersistentVolume') return `the local volume of ${of}`;
        return ledger.volumes.with(`of ${of}`).some(isElsewhere) ? [] : `the last healthy replica of ${of}`;
      })
      .sort(),
  );
}
