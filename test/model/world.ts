/** What physically exists at a site, and the files that its people have written. Nothing here knows the agent's rules. */
import type { Agent } from './agent.ts';
import type { Dice } from './dice.ts';
import type { Cluster } from './k3s.ts';
import type { Oracle } from './oracle.ts';
import type { Slots } from './slots.ts';

export const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
export const GIB = 2 ** 30;
/** The install window, in hours of the day. */
export const WINDOW = { opens: 2, closes: 14 };

const image = (minor: number, fault?: 'panics' | 'has no network' | 'is never Ready', gib = 4) => ({
  ...{ minor, fault },
  bytes: gib * GIB,
});
export const IMAGES = {
  first: image(33),
  patched: image(33),
  'next minor': image(34),
  'two minors on': image(35),
  large: image(33, undefined, 40),
  broken: image(33, 'panics'),
  offline: image(33, 'has no network'),
  unready: image(33, 'is never Ready'),
  'next minor, offline': image(34, 'has no network'),
  'next minor, unready': image(34, 'is never Ready'),
};
export type Image = keyof typeof IMAGES;

/** Whether a box that boots this image reaches the network. */
export const comesUp = (name: Image) => (IMAGES[name].fault ?? 'is never Ready') === 'is never Ready';

/** How the site is set up. It does not change within a history. */
export interface Setup {
  /** `spec.image`, or `spec.boot` with an installer of the user's. */
  installer: 'image' | 'boot';
  /** Whether `spec.image` gives the layout AB to each disk that is large enough. */
  slots: boolean;
  /** `unseen`: the machines run k3s, and the agent's config names no cluster. */
  k3s: 'none' | 'unseen' | 'seen';
  /** With none, the cluster's server is the agent's own host. */
  servers: number;
  workers: number;
  hub: boolean;
  /** `cluster.failover`: the agent has standbys, and holds the Lease while it reaches k3s. */
  failover?: boolean;
  bmcs: 'all' | 'some' | 'none';
  restart: boolean;
  window: boolean;
  repair: boolean;
  maxUnavailable: number;
}

/** What an install or an upgrade puts on a disk. */
export interface Build {
  image: Image;
  /** Stands for its files, keys and config. */
  settings: number;
  role?: 'server' | 'agent';
}

/** One install, from its first byte. With slots, its build is the one that it has last started. */
export interface System extends Build {
  box: Box;
  disk: Disk;
  hostname: string;
  founds: boolean;
  /** What its installer signs with. */
  key: string;
  /** The agent's key that its node service pins, and the service's own credentials. */
  service?: { pin: number; mac: string; token: string };
  slots?: Slots;
  /** Its node service has turned its k3s off. */
  isRetired?: boolean;
  /** The cluster whose certificates it has. */
  cluster?: Cluster;
  /** The boot in which its kubelet last registered. It does so once in each. */
  registeredIn?: number;
}

export interface Disk {
  serial: string;
  bytes: number;
  holds: 'nothing' | 'data' | "another site's system" | 'half a system' | 'a system';
  system?: System;
  stamp?: string;
  erased?: { boot: number; how: 'zeros' | 'failed' };
}

export interface Box {
  label: string;
  macs: string[];
  uuid: string;
  hasBmc: boolean;
  disks: Disk[];
  /** `stuck`: it is on, and runs nothing that works. */
  state: 'off' | 'firmware' | 'installer' | 'writing' | 'running' | 'stuck';
  boots: number;
  /** Nothing switches it on. */
  isDead?: boolean;
  /** Its system runs and its k3s does not, until the next boot. */
  hasK3sCrashed?: boolean;
}

export interface Entry {
  name: string;
  macs: string[];
  role?: 'server';
  k3s?: { 'cluster-init': true };
  reinstall: number;
  restart: number;
}

export interface Pxe {
  name: string;
  image: Image;
  settings: number;
  upgrade: number;
  suspend: boolean;
  machines: Entry[];
}

export interface World {
  dice: Dice;
  setup: Setup;
  /** Real time since the history began. */
  elapsedMs: number;
  /** What the agent's wall clock showed then. A clock that jumps changes it. */
  epochMs: number;
  boxes: Box[];
  cluster?: Cluster;
  cut: { cluster: boolean; hub: boolean };
  /** How likely each message is to be lost, and the agent to be killed after each commit. */
  mishapRate: number;
  /** Whether the trail is kept. */
  isTraced: boolean;
  agent: Agent;
  oracle: Oracle;
  /** Gives a number that no other thing of this history has. */
  serial(): number;
  /** Adds to the trail. The kinds are counted over all histories. */
  log(kind: string, detail?: string): void;
}

/** AMI's firmware reports this until someone sets a UUID. */
export const DUMMY_UUID = '03000200-0400-0500-0006-000700080009';

export const wallMs = ({ epochMs, elapsedMs }: World) => epochMs + elapsedMs;

export function mishap(world: World, kind: string) {
  const happens = world.dice.chance(world.mishapRate);
  if (happens) world.log(kind);
  return happens;
}

export const newDisk = (world: World, holds: Disk['holds'] = 'nothing'): Disk => ({
  serial: `disk-${world.serial()}.`,
  bytes: (world.dice.chance(world.setup.slots ? 0.15 : 0.6) ? 16 : 256) * GIB,
  holds,
});

export function newBox(world: World, holds?: Disk['holds']) {
  const { dice, boxes, setup } = world;
  const id = String(boxes.length + 1).padStart(2, '0');
  const box: Box = {
    label: `box${id}`,
    macs: [`52:54:00:00:${id}:01`, `52:54:00:00:${id}:02`],
    uuid: dice.chance(0.25) ? DUMMY_UUID : `4c4c4544-0031-3510-8052-b4c04f4e43${id}`,
    hasBmc: setup.bmcs === 'all' || (setup.bmcs === 'some' && dice.chance(0.5)),
    disks: [newDisk(world, holds)],
    state: 'off',
    boots: 0,
  };
  boxes.push(box);
  return box;
}

/** The whole system that this site has put on the box. */
export const systemOn = ({ disks }: Box) => disks.find(({ holds }) => holds === 'a system')?.system;

export const isIntact = (system: System) => systemOn(system.box) === system;

export const isRunning = (system: System) => system.box.state === 'running' && isIntact(system);

export const boxOf = ({ boxes }: World, { macs }: Pick<Entry, 'macs'>) =>
  boxes.find((box) => box.macs.includes(macs[0]))!;

export const names = (entry: Pick<Entry, 'macs'>, box: Box) => box.macs.includes(entry.macs[0]);

export const entriesIn = (pxes: Pxe[]) => ([] as Entry[]).concat(...pxes.map(({ machines }) => machines));

export const pxeOf = (pxes: Pxe[], box: Box) =>
  pxes.find(({ machines }) => machines.some((entry) => names(entry, box)));

export const entryOf = (pxes: Pxe[], box: Box) =>
  pxeOf(pxes, box)?.machines.find((entry) => names(entry, box));

export function powerOn(box: Box) {
  if (box.isDead) return;
  Object.assign(box, { state: 'firmware', boots: box.boots + 1, hasK3sCrashed: false });
}
