/** The site of a retail store: boxes that pxelet's installer has installed over real HTTP, and a simulated cluster. */
import { createHash, randomUUID } from 'node:crypto';
import { rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import type { KnownNode, KnownVolume } from '../../../agent/api/cluster.ts';
import { createPower } from '../../../agent/daemon/power.ts';
import { systemClock } from '../../../agent/lib/clock.ts';
import { restore } from '../../../agent/site/edits/restore.ts';
import { type SmallImage, smallImage } from '../../lab/small-image.ts';
import { bootsInstaller } from '../firmware.ts';
import { applyImage, boxOf, startImageSite } from '../installer/box.ts';
import { nodeOf, type PlayedNode } from '../installer/node.ts';
import { machine, macOf, secret } from '../lone-agent.ts';

export const MINUTE = 60_000;
export const K3S = { server: 'https://192.0.2.11:6443', binary: { path: 'live' }, serverTokenSecret: 'k3s' };
export const WITH_CLUSTER = { cluster: { kubeconfig: 'unused' } };
const SECRET = secret('k3s', { token: 'shared', s3: 'hunter2' });

export const server = (n: number, more = {}) =>
  machine(n, { role: 'server', address: `192.0.2.1${n}`, ...more });

export const workers = (count: number) => Array.from({ length: count }, (_, n) => machine(n + 1));

export const uuidOf = (n: number) => `4c4c4544-0031-3510-8052-b4c04f4e433${n}`;

export const localVolume = (node: string, of = 'shop/db'): KnownVolume => ({
  kind: 'PersistentVolume',
  name: `pvc-${createHash('sha1').update(of).digest('hex')}`,
  node,
  of,
});

export type Store = Awaited<ReturnType<typeof openStore>>;

/** Each of `machines` is installed. With a cluster in `config`, each then has a Ready Node. */
export async function openStore(
  machines: object[],
  spec: object = {},
  config: object = WITH_CLUSTER,
  system: SmallImage = {},
) {
  const site = await startImageSite(config, system);
  const hasCluster = 'cluster' in config;
  const boxes = new Map<number, ReturnType<typeof boxOf>>();
  const box = (n: number) => boxes.get(n) ?? boxes.set(n, boxOf(site, undefined, macOf(n))).get(n)!;
  const services = new Map<number, PlayedNode>();
  const service = (n: number) => services.get(n)!;
  const cluster = { nodes: new Map<string, KnownNode>(), volumes: [] as KnownVolume[] };
  let current: Record<string, unknown> = { k3s: K3S, machines, ...spec };
  let image: object = {};

  function change(fields: object, ofImage = {}) {
    const live = site.ask().pxes()[0]?.spec;
    [current, image] = [
      { ...current, upgrade: live?.upgrade, machines: live?.machines ?? current.machines, ...fields },
      { ...image, ...ofImage },
    ];
    return applyImage(site, current, image, SECRET);
  }

  /** Does what the cluster's adapter would: deletes the Nodes that are to go, and shows the rest. */
  function show() {
    const { store } = site.site();
    for (const { name, uid } of store.removals.all()) {
      if (cluster.nodes.get(name)?.uid === uid) cluster.nodes.delete(name);
      store.transaction(() => store.removals.delete(uid));
    }
    site.seeCluster([...cluster.nodes.values()], cluster.volumes);
    site.pass(1000);
  }

  function setNode(name: string, fields: Partial<KnownNode> | undefined) {
    if (fields)
      cluster.nodes.set(name, {
        name,
        uid: randomUUID(),
        ready: true,
        ...cluster.nodes.get(name),
        ...fields,
      });
    else cluster.nodes.delete(name);
    show();
  }

  /** Gives k3s's config.yaml. */
  async function install(n: number, joins = hasCluster) {
    const files = await box(n).install();
    services.set(n, nodeOf(site, files));
    const config = files['/etc/rancher/k3s/config.yaml'] && parse(files['/etc/rancher/k3s/config.yaml']);
    if (hasCluster) show();
    const isServer = '/etc/systemd/system/k3s.service' in files;
    const role = isServer ? ({ server: true, member: 'voter' } as const) : {};
    if (joins)
      setNode(config['node-name'], {
        uuid: uuidOf(n),
        address: `192.0.2.1${n}`,
        bootId: service(n).boot,
        ...role,
      });
    return config;
  }

  if (hasCluster) show();
  await change({});
  const configs = [];
  for (let n = 1; n <= machines.length; n++) configs.push(await install(n));

  let images = 0;
  return Object.assign(site, {
    box,
    cluster,
    configs,
    change,
    show,
    setNode,
    install,
    /** What the box's firmware ends up with at a network boot. */
    boots: async (n: number) => ((await bootsInstaller(site, macOf(n))) ? 'installer' : 'disk'),
    rules: (n: number) => site.status(`node-${n}`).holds?.map(({ rule }) => rule) ?? [],
    /** Lets the agent carry out its operations, until it stops. */
    runPower: () => void createPower(site.site(), 50).run(site.site().signal, () => {}),
    async newImage(mib = 15 + images) {
      const path = `disk-${++images}.img`;
      truncateSync(await smallImage(join(site.assetDir, path), system), mib * 2 ** 20);
      await change({}, { source: { path } });
    },
    async upgrade(mib?: number) {
      await this.newImage(mib);
      return (await site.ask().upgrade('workers'))[0];
    },
    service,
    /** One report of the box's node service. Says whether it is told to restart. */
    poll: async (n: number, boot = '00000000-0000-4000-8000-000000000001') =>
      (await service(n).next(`boot=${boot}`)) === 'reboot',
    backUp() {
      const file = join(site.assetDir, 'backup.db');
      writeFileSync(file, site.db().serialize());
      return file;
    },
    /** The store is lost, and `backup` takes its place. */
    restore(backup: string) {
      const config = site.site().config();
      return site.restart(() => {
        for (const name of ['pxelet.db', 'pxelet.db-wal']) rmSync(join(site.stateDir, name), { force: true });
        restore(config, backup, systemClock, false);
      });
    },
  });
}
