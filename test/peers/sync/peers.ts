/** A namespace on a real API server, and what people and disasters do to it. */
import { API_VERSION } from '../../../agent/api/names.ts';
import type { KubeObject } from '../../../agent/api/object.ts';
import { siteCrds } from '../../../agent/api/site-crds.ts';
import { canonicalSpec, type RawSpec } from '../../../agent/api/spec.ts';
import { connect } from '../../../agent/kube/client.ts';
import { ensureCrds } from '../../../agent/kube/ensure.ts';
import { isStatus } from '../../../agent/kube/errors.ts';
import { freshNamespace } from '../../kube/objects.ts';
import { type ApiServerOptions, startApiServer } from '../../lab/apiserver.ts';
import { defer } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';

export type Server = Awaited<ReturnType<typeof startServer>>;
export type Peer = Awaited<ReturnType<typeof createPeer>>;

export async function startServer(options?: ApiServerOptions) {
  const api = await startApiServer(options);
  const done = new AbortController();
  defer(() => done.abort());
  const open = () => connect(api.kubeconfig, done.signal, { connectMs: 50_000, silenceMs: 50_000 });
  const admin = await open();
  await ensureCrds(admin, siteCrds(), { info() {}, warn() {} });
  // The sites share one client: handshakes and discovery at every restart would take most of the time.
  return { api, admin, client: await open() };
}

const FOLDERS = ['pxelet.dev/pxes', 'pxelet.dev/pxemachines', 'secrets', 'configmaps', 'leases'];

export async function createPeer(server: Server) {
  const { api, admin } = server;
  const namespace = await freshNamespace(admin);
  const collection = (kind: string) => ({
    apiVersion: kind.startsWith('PXE') ? API_VERSION : 'v1',
    kind,
    namespace,
  });
  const get = (name: string) => admin.get({ ...collection('PXE'), name });

  async function etcd(call: string, body: object) {
    const response = await fetch(`${api.etcdUrl()}/v3/kv/${call}`, {
      method: 'POST',
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`etcd: ${await response.text()}`);
    return (await response.json()) as {
      responses: { response_range: { kvs?: { key: string; value: string }[] } }[];
    };
  }

  /** This namespace's keys in etcd. Putting them back is a restore, UIDs and generations too, without a restart. */
  async function readKeys(): Promise<Map<string, string>> {
    const success = FOLDERS.map((folder) => `/registry/${folder}/${namespace}`).map((prefix) => ({
      request_range: { key: btoa(`${prefix}/`), range_end: btoa(`${prefix}0`) },
    }));
    const { responses } = await etcd('txn', { success });
    const found = responses.flatMap(({ response_range }) => response_range.kvs ?? []);
    return new Map(found.map(({ key, value }) => [key, value]));
  }

  return {
    ...server,
    namespace,
    get,
    list: async (kind: string) => (await admin.list(collection(kind))).items,
    create: (name: string, spec: RawSpec) =>
      admin.create({ apiVersion: API_VERSION, kind: 'PXE', metadata: { name, namespace }, spec }),
    delete: ({ metadata: { name, uid, resourceVersion } }: KubeObject) =>
      admin.delete({ ...collection('PXE'), name }, { uid: uid!, resourceVersion }),
    /** As a GitOps tool does, but without forcing conflicts. */
    apply: (name: string, spec: RawSpec) =>
      api.kubectl(
        ['apply', '--server-side', '--field-manager=gitops', '-f', '-'],
        JSON.stringify({ apiVersion: API_VERSION, kind: 'PXE', metadata: { name, namespace }, spec }),
      ),
    /** As `kubectl edit` does. */
    async edit(name: string, change: (spec: RawSpec, object: KubeObject) => RawSpec): Promise<KubeObject> {
      for (;;) {
        const object = (await get(name))!;
        try {
          return await admin.update({ ...object, spec: change(canonicalSpec(object.spec), object) });
        } catch (error) {
          if (!isStatus(error, 409)) throw error;
        }
      }
    },
    readKeys,
    async writeKeys(keys: Map<string, string>) {
      const present = await readKeys();
      const success = [
        ...[...present.keys()]
          .filter((key) => !keys.has(key))
          .map((key) => ({ request_delete_range: { key } })),
        ...[...keys]
          .filter(([key, value]) => present.get(key) !== value)
          .map(([key, value]) => ({ request_put: { key, value } })),
      ];
      // One at a time: the server's watch cache expects each revision to hold one change.
      for (const operation of success) await etcd('txn', { success: [operation] });
    },
    /** After a real restore. */
    served: () => eventually(() => admin.list(collection('PXE'))),
  };
}

/** The PXEs among a namespace's keys. */
export function pxesIn(keys: Map<string, string>): KubeObject[] {
  return [...keys].flatMap(([key, value]) => (atob(key).includes('/pxes/') ? JSON.parse(atob(value)) : []));
}
