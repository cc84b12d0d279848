/** An applier with a real store, in a namespace of its own on a real API server. */
import { beforeAll, onTestFinished } from 'vitest';
import type { Inventory } from '../../../agent/api/inventory.ts';
import { ownerLabels } from '../../../agent/api/names.ts';
import type { KubeObject, ObjectRef } from '../../../agent/api/object.ts';
import { createApplier } from '../../../agent/kube/apply/applier.ts';
import type { Allow } from '../../../agent/kube/apply/context.ts';
import { desire, type Desired, MANIFESTS } from '../../../agent/kube/apply/desired.ts';
import { connect, type KubeClient } from '../../../agent/kube/client.ts';
import type { Log } from '../../../agent/lib/log.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { inventoryStore } from '../../../agent/site/store/inventory.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { configMap, freshNamespace, testSignal } from '../objects.ts';

export interface Cluster {
  api: ApiServer;
  admin: KubeClient;
}

/** Runs around each API call and each commit that changes something. */
export type Intercept = (step: string, when: 'before' | 'after') => void;

export type Site = Awaited<ReturnType<typeof createSite>>;

export const WRITES = ['apply', 'delete', 'mergePatch', 'commit'];

export const manifest = (object: KubeObject) => desire(object, MANIFESTS);
export const namesOf = (refs: ObjectRef[]) => refs.map(({ name }) => name).sort();

export function useCluster(): Cluster {
  const cluster = {} as Cluster;
  beforeAll(async () => {
    const done = new AbortController();
    defer(() => done.abort());
    cluster.api = await startApiServer();
    cluster.admin = await connect(cluster.api.kubeconfig, done.signal, {
      connectMs: 50_000,
      silenceMs: 50_000,
    });
  });
  return cluster;
}

export async function createSite({ admin }: Cluster, allow: Allow = { kinds: ['*'], namespaces: ['*'] }) {
  const namespace = await freshNamespace(admin);
  const db = openDatabase(tempDir('store'));
  onTestFinished(() => void db.close());
  const inventory = inventoryStore(db, 'cluster');
  const plans = new Map<string, Desired[]>();
  const logged: string[] = [];
  const steps: string[] = [];
  const drifted: string[] = [];
  const write = (fields: object, message: string) => void logged.push(`${message} ${JSON.stringify(fields)}`);
  const log: Log = { debug: write, info: write, warn: write, error: write, child: () => log };
  const maps = { apiVersion: 'v1', kind: 'ConfigMap', namespace };

  /** A new applier on the same store, as after a restart. */
  function start(client = admin, intercept: Intercept = () => {}) {
    const observe: Intercept = (step, when) => {
      intercept(step, when);
      if (when === 'before') steps.push(step);
    };
    const applier = createApplier({
      client: interceptedClient(client, observe),
      inventory: interceptedInventory(inventory, observe),
      namespace,
      allow,
      owners: () => plans.keys(),
      wants: (owner) => plans.get(owner),
      log,
    });
    return {
      ...applier,
      /** Reconciles an owner's plan, after replacing it if one is given. */
      run(owner: string, plan = plans.get(owner)!) {
        plans.set(owner, plan);
        return applier.reconcile(owner, plan, { prune: true });
      },
      async watchMaps() {
        void applier.watch([maps], (owner) => drifted.push(owner), testSignal());
        await applier.listed();
      },
    };
  }

  const ref = (name: string) => ({ ...maps, name });
  return {
    namespace,
    inventory,
    plans,
    logged,
    /** The API calls and commits so far. */
    steps,
    drifted,
    maps,
    start,
    ref,
    map: (name: string, data?: object) => desire(configMap(namespace, name, data)),
    get: (name: string) => admin.get(ref(name)),
    liveNames: async () => (await admin.list(maps)).items.map(({ metadata }) => metadata.name),
    rowNames: (owner?: string) => namesOf(inventory.list(owner).map((row) => row.ref)),
    /** Someone else's ConfigMap, perhaps with a copy of an owner's labels. */
    bystander(name: string, labelledFor?: string) {
      const labels = labelledFor ? ownerLabels(labelledFor, namespace) : undefined;
      return admin.create({
        ...configMap(namespace, name, { theirs: 'yes' }),
        metadata: { namespace, name, labels },
      });
    },
  };
}

function interceptedClient(client: KubeClient, intercept: Intercept): KubeClient {
  const wrapped = (['get', 'list', 'request', 'apply', 'delete', 'mergePatch'] as const).map((step) => [
    step,
    async (...args: unknown[]) => {
      intercept(step, 'before');
      const result = await Reflect.apply(client[step], client, args);
      intercept(step, 'after');
      return result;
    },
  ]);
  return { ...client, ...Object.fromEntries(wrapped) };
}

function interceptedInventory(inventory: Inventory, intercept: Intercept): Inventory {
  return {
    ...inventory,
    commit(put, drop = []) {
      if (put.length + drop.length === 0) return;
      intercept('commit', 'before');
      inventory.commit(put, drop);
      intercept('commit', 'after');
    },
  };
}
