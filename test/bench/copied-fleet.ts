/**
 * A hub whose sites are copies of one real site, of three installed machines. The copies go straight into etcd, since
 * the API server would take minutes to admit them. It reads them from there as it does any object.
 */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { userOf } from '../../agent/api/enrolment.ts';
import { HEARTBEAT_MS, leaseRef } from '../../agent/api/lease.ts';
import { API_VERSION, GROUP } from '../../agent/api/names.ts';
import type { KubeObject } from '../../agent/api/object.ts';
import { enrollSite, installHub } from '../../agent/hub/enroll.ts';
import { controllerRbac, siteBindingRef } from '../../agent/hub/rbac.ts';
import { connect, type KubeClient } from '../../agent/kube/client.ts';
import { startAgent } from '../lab/agent.ts';
import { type ApiServer, startApiServer } from '../lab/apiserver.ts';
import { defer } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { smallImage } from '../lab/small-image.ts';
import { boxOf, disk, standInInstaller } from '../site/installer/box.ts';
import { LOOPBACK, macOf } from './wire.ts';

const MACHINES = [0, 1, 2];
/** etcd's limit for one transaction. */
const MAX_PUTS = 128;
const BEATS_PER_ROUND = 60;

export const siteName = (index: number) => `site-${String(index).padStart(5, '0')}`;

/** What the first site's agent has written, and its enrolment. */
async function objectsOfRealSite(server: ApiServer, admin: KubeClient): Promise<KubeObject[]> {
  const site = siteName(0);
  const kubeconfig = await server.kubeconfigFor(userOf(await enrollSite(admin, site, { ring: 'rest' })));
  const networks = [LOOPBACK];
  const agent = await startAgent({
    config: { networks, hub: { kubeconfig, site }, installerDir: standInInstaller() },
  });
  await smallImage(join(agent.assetDir, 'disk.img'));
  const machines = MACHINES.map((n) => ({ name: `node-${n}`, macs: [macOf(n)] }));
  const spec = { image: { source: { path: 'disk.img' } }, machines };
  await agent.apply({ apiVersion: API_VERSION, kind: 'PXE', metadata: { name: 'workers' }, spec });
  await agent.serving();
  for (const n of MACHINES) await boxOf({ port: agent.httpPort }, { sda: disk() }, macOf(n)).install();

  const list = async (kind: string) => (await admin.list({ apiVersion: API_VERSION, kind })).items;
  await eventually(
    async () =>
      (await list('PXEMachine')).filter(({ status }) => status.phase === 'Installed').length ===
      MACHINES.length,
  );
  const refs = [{ apiVersion: 'v1', kind: 'Namespace', name: site }, siteBindingRef(site), leaseRef(site)];
  const others = await Promise.all(refs.map((ref) => admin.get(ref)));
  await agent.kill();
  return [...others, ...(await list('PXE')), ...(await list('PXEMachine'))];
}

function copyOf(object: KubeObject, index: number): KubeObject {
  const text = MACHINES.reduce(
    (json, n) => json.replaceAll(macOf(n), macOf(index * MACHINES.length + n)),
    JSON.stringify(object).replaceAll(siteName(0), siteName(index)),
  );
  const copy = JSON.parse(text);
  Object.assign(copy.metadata, { uid: randomUUID(), resourceVersion: undefined });
  for (const entry of copy.metadata.managedFields ?? []) entry.time = new Date().toISOString();
  return copy;
}

async function store(server: ApiServer, objects: KubeObject[]): Promise<void> {
  const base64 = (text: string) => Buffer.from(text).toString('base64');
  const keyOf = ({ apiVersion, kind, metadata: { namespace, name } }: KubeObject) =>
    ['/registry', apiVersion === API_VERSION && GROUP, `${kind.toLowerCase()}s`, namespace, name]
      .filter(Boolean)
      .join('/');
  for (let first = 0; first < objects.length; first += MAX_PUTS) {
    const success = objects.slice(first, first + MAX_PUTS).map((object) => ({
      requestPut: { key: base64(keyOf(object)), value: base64(JSON.stringify(object)) },
    }));
    const answer = await fetch(`${server.etcdUrl()}/v3/kv/txn`, {
      method: 'POST',
      body: JSON.stringify({ success }),
    });
    const text = await answer.text();
    if (!answer.ok) throw new Error(`etcd refuses the copies: ${text}`);
  }
}

export async function startCopiedFleet() {
  const server = await startApiServer();
  const closing = new AbortController();
  defer(() => closing.abort());
  const admin = await connect(server.kubeconfig, closing.signal);
  await installHub(admin);
  for (const object of controllerRbac()) await admin.apply(object);
  const originals = await objectsOfRealSite(server, admin);
  const lease = originals.find(({ kind }) => kind === 'Lease')!;
  let [size, turn] = [1, 0];

  // Each site renews its Lease once a minute. The renewals are spread over that minute.
  const heart = setInterval(() => {
    const due = Array.from({ length: size }, (_, index) => index).filter(
      (index) => index % BEATS_PER_ROUND === turn,
    );
    turn = (turn + 1) % BEATS_PER_ROUND;
    store(
      server,
      due.map((index) => copyOf(lease, index)),
    ).catch(console.error);
  }, HEARTBEAT_MS / BEATS_PER_ROUND);
  defer(() => clearInterval(heart));

  /** Adds copies until there are that many sites, and waits until the server's caches have them. */
  async function growTo(sites: number): Promise<void> {
    while (size < sites) {
      const indexes = Array.from({ length: Math.min(MAX_PUTS, sites - size) }, (_, n) => size + n);
      await store(
        server,
        indexes.flatMap((index) => originals.map((object) => copyOf(object, index))),
      );
      size += indexes.length;
    }
    const last = `/apis/${API_VERSION}/namespaces/${siteName(sites - 1)}/pxemachines/node-${MACHINES.at(-1)}`;
    await eventually(() => admin.request('GET', `${last}?resourceVersion=0`), 600_000);
  }
  return { server, growTo };
}
