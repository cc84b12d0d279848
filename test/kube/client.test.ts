import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { type AddressInfo, createConnection } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { type Collection, type KubeObject, refOf } from '../../agent/api/object.ts';
import { connect, type KubeClient } from '../../agent/kube/client.ts';
import { isKindNotServed, isStatus, isUnreachable } from '../../agent/kube/errors.ts';
import { watch, type WatchOptions } from '../../agent/kube/watch.ts';
import { type ApiServer, startApiServer } from '../lab/apiserver.ts';
import { defer, tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { local } from '../lab/process.ts';
import { tool } from '../lab/tools.ts';
import { configMap, freshNamespace, testSignal, widget, widgetCrd } from './objects.ts';
import { startRelay } from './relay.ts';

const PATIENT = { connectMs: 50_000, silenceMs: 50_000 };
const CONFIG_MAPS = { apiVersion: 'v1', kind: 'ConfigMap' };
const KUBE_SYSTEM = { apiVersion: 'v1', kind: 'Namespace', name: 'kube-system' };

let api: ApiServer;
let admin: KubeClient;

beforeAll(async () => {
  // ConfigMaps come straight from an etcd that forgets its history only when a test says so.
  api = await startApiServer({
    flags: ['--watch-cache-sizes=configmaps#0', '--etcd-compaction-interval=0'],
  });
  const done = new AbortController();
  defer(() => done.abort());
  admin = await connect(api.kubeconfig, done.signal, PATIENT);
});

const errorOf = (promise: Promise<unknown>) => promise.then(expect.unreachable, (error) => error);

describe('objects', () => {
  test('are written, read and deleted as manager pxelet', async () => {
    const object = configMap(await freshNamespace(admin), 'one', { text: 'größer 🚀' });
    const ref = refOf(object);
    expect(await admin.get(ref)).toBeUndefined();
    const created = await admin.create(object);
    expect(created.metadata.managedFields).toMatchObject([{ manager: 'pxelet' }]);
    await admin.update({ ...created, immutable: false });
    expect(await errorOf(admin.update(created))).toMatchObject({ status: 409, reason: 'Conflict' });
    await admin.mergePatch(ref, { data: { more: '1' } });
    expect((await admin.get(ref))?.data).toEqual({ text: 'größer 🚀', more: '1' });
    expect(isStatus(await errorOf(admin.delete(ref, { uid: 'another' })), 409)).toBe(true);
    await admin.delete(ref, { uid: created.metadata.uid! });
    expect(await admin.get(ref)).toBeUndefined();
    expect(await admin.delete(ref, { uid: created.metadata.uid! })).toBeUndefined();
  });

  test('with an unknown field are refused', async () => {
    const error = await errorOf(admin.create({ ...configMap('default', 'typo'), dta: {} }));
    expect(error.message).toContain('unknown field "dta"');
    expect(isUnreachable(error)).toBe(false);
  });

  test.each(['', '.', '..', 'a/b'])('named %j are not asked for', async (name) => {
    const error = await errorOf(admin.delete({ ...CONFIG_MAPS, namespace: 'default', name }, { uid: 'x' }));
    expect(error.message).toContain('is not a valid name');
  });

  test('of a kind that comes and goes are never mistaken for absent', async () => {
    const ref = refOf(widget('come.example/v1', 'default', 'one'));
    expect(isKindNotServed(await errorOf(admin.get(ref)))).toBe(true);
    const crd = await admin.create(widgetCrd('come.example'));
    expect(await eventually(() => admin.get(ref))).toBeUndefined();
    await admin.delete(refOf(crd), { uid: crd.metadata.uid! });
    await eventually(async () => isKindNotServed(await errorOf(admin.get(ref))));
  });
});

describe('a list', () => {
  let namespace: string;
  beforeAll(async () => {
    namespace = await freshNamespace(admin);
    await Promise.all(Array.from({ length: 510 }, (_, n) => admin.create(configMap(namespace, `map-${n}`))));
  });

  test('comes in compressed pages, and can leave out all but metadata', async () => {
    const relay = await startRelay(api, await api.kubeconfigFor('pager', ['system:masters']));
    const client = await connect(relay.kubeconfig, testSignal());
    const { items } = await client.list({ ...CONFIG_MAPS, namespace, metadataOnly: true });
    expect(new Set(items.map((item) => item.metadata.name)).size).toBe(510);
    expect(items[0]).toEqual({ ...CONFIG_MAPS, metadata: expect.objectContaining({ namespace }) });
    expect(relay.bytesDown).toBeLessThan(JSON.stringify(items).length / 3);
    await eventually(() => expect(api.requests('pager')).toHaveLength(2));
  });

  test('starts again when it expires between two pages', async () => {
    const relay = await startRelay(api, await api.kubeconfigFor('slow', ['system:masters']));
    const client = await connect(relay.kubeconfig, testSignal(), PATIENT);
    await client.get(KUBE_SYSTEM);
    const release = relay.hold();
    const listing = client.list({ ...CONFIG_MAPS, namespace });
    await eventually(() => api.requests('slow').some(({ verb }) => verb === 'list'));
    await compact();
    release();
    expect((await listing).items).toHaveLength(510);
    await eventually(() => api.requests('slow').some(({ code }) => code === 410));
  });
});

/** Makes the server forget everything up to now. */
async function compact() {
  const { resourceVersion } = (await admin.create(configMap('default', randomBytes(8).toString('hex'))))
    .metadata;
  const body = JSON.stringify({ revision: resourceVersion });
  const response = await fetch(`${api.etcdUrl()}/v3/kv/compaction`, { method: 'POST', body });
  expect(response.status, await response.text()).toBe(200);
}

describe('the connection', () => {
  test('has 16 sockets at most, keeps them, and closes them on abort', async () => {
    const relay = await startRelay(api);
    const closing = new AbortController();
    const client = await connect(relay.kubeconfig, closing.signal, PATIENT);
    await Promise.all(Array.from({ length: 100 }, () => client.get(KUBE_SYSTEM)));
    expect(relay.connections).toBe(16);
    relay.hold();
    const unanswered = Array.from({ length: 20 }, () => errorOf(client.get(KUBE_SYSTEM)));
    closing.abort();
    expect((await Promise.all(unanswered)).every(isUnreachable)).toBe(true);
    await eventually(() => relay.open.size === 0);
  });

  test('is made again when an idle one was reset', async () => {
    const relay = await startRelay(api);
    const client = await connect(relay.kubeconfig, testSignal());
    await client.get(KUBE_SYSTEM);
    relay.forget();
    expect(await client.get(KUBE_SYSTEM)).toBeDefined();
    expect(relay.connections).toBe(2);
  });

  test('times out on silence, but not on a slow answer', async () => {
    const big = await admin.create(
      configMap('default', 'big', { key: randomBytes(150_000).toString('base64') }),
    );
    const relay = await startRelay(api);
    const client = await connect(relay.kubeconfig, testSignal(), { connectMs: 50_000, silenceMs: 3000 });
    relay.pauseMsPerKiB = 25;
    expect((await client.get(refOf(big)))?.data).toEqual(big.data);

    const cutOff = errorOf(client.get(refOf(big)));
    const mark = relay.bytesDown;
    await eventually(() => relay.bytesDown > mark);
    relay.hold();
    const errors = await Promise.all([cutOff, errorOf(client.get(KUBE_SYSTEM))]);
    expect(errors.every(isUnreachable)).toBe(true);
    expect(errors.map(({ message }) => message)).toEqual(Array(2).fill(expect.stringMatching(/ 3 s$/)));
  });

  test('waits as long as a 429 asks', async () => {
    const apiVersion = 'flowcontrol.apiserver.k8s.io/v1';
    const metadata = { name: 'tight' };
    const limited = {
      nominalConcurrencyShares: 0,
      borrowingLimitPercent: 0,
      limitResponse: { type: 'Reject' },
    };
    const all = { verbs: ['*'], apiGroups: ['*'], resources: ['*'], clusterScope: true };
    const rules = [{ subjects: [{ kind: 'User', user: { name: 'eager' } }], resourceRules: [all] }];
    await admin.create({
      apiVersion,
      kind: 'PriorityLevelConfiguration',
      metadata,
      spec: { type: 'Limited', limited },
    });
    await admin.create({
      apiVersion,
      kind: 'FlowSchema',
      metadata,
      spec: { priorityLevelConfiguration: metadata, rules },
    });
    const client = await connect(await api.kubeconfigFor('eager'), testSignal());
    const review = () => client.request('POST', '/apis/authentication.k8s.io/v1/selfsubjectreviews', {});
    const throttled = await eventually(async () => {
      const startedMs = performance.now();
      const results = await Promise.allSettled([review(), review(), review(), review()]);
      const elapsedMs = performance.now() - startedMs;
      return api.requests('eager').some(({ code }) => code === 429) && { elapsedMs, results };
    });
    expect(throttled).toMatchObject({ results: Array(4).fill({ status: 'fulfilled' }) });
    expect(throttled && throttled.elapsedMs).toBeGreaterThanOrEqual(1000);
  });
});

describe('the kubeconfig', () => {
  function kubeconfigWith(user: object) {
    const file = join(tempDir('kubeconfig'), 'config');
    const config = JSON.parse(readFileSync(api.kubeconfig, 'utf8'));
    writeFileSync(file, JSON.stringify({ ...config, users: [{ name: 'lab', user }] }));
    return file;
  }

  test('may name a token file beside it', async () => {
    const file = kubeconfigWith({ tokenFile: 'token' });
    await api.kubectl(['create', 'serviceaccount', 'reader']);
    writeFileSync(join(file, '../token'), `${await api.kubectl(['create', 'token', 'reader'])}\n`);
    const client = await connect(file, testSignal());
    const review = await client.request('POST', '/apis/authentication.k8s.io/v1/selfsubjectreviews', {});
    expect(review).toHaveProperty('status.userInfo.username', 'system:serviceaccount:default:reader');
  });

  const whoIs = async (path: string) => {
    const client = await connect(path, testSignal());
    const review = await client.request('POST', '/apis/authentication.k8s.io/v1/selfsubjectreviews', {});
    const argv = [tool('kubectl'), 'auth', 'whoami', '-o', 'json'];
    const { userInfo } = JSON.parse(await local.run(argv, { env: { KUBECONFIG: path } })).status;
    expect(review).toHaveProperty('status.userInfo', userInfo);
    return userInfo;
  };

  test('may be a list of files, some missing, in which the first of a name wins', async () => {
    const { users, ...rest } = JSON.parse(readFileSync(api.kubeconfig, 'utf8'));
    const [first, second] = [1, 2].map(() => join(tempDir('kubeconfig'), 'config'));
    writeFileSync(
      first,
      JSON.stringify({ 'current-context': '', users: [{ name: 'lab', user: { tokenFile: 'token' } }] }),
    );
    writeFileSync(join(first, '../token'), await api.kubectl(['create', 'token', 'reader']));
    writeFileSync(second, JSON.stringify({ ...rest, users }));
    expect((await whoIs(`/absent:${first}::${second}`)).username).toBe(
      'system:serviceaccount:default:reader',
    );
  });

  test('may hold faulty entries that are not in use', async () => {
    const file = join(tempDir('kubeconfig'), 'config');
    const config = JSON.parse(readFileSync(api.kubeconfig, 'utf8'));
    config.clusters.unshift({ name: 'deleted', cluster: { server: '' } });
    config.contexts.unshift({ name: 'typo', context: { cluster: '', user: '' } });
    writeFileSync(file, JSON.stringify(config));
    expect((await whoIs(file)).groups).toContain('system:masters');
  });

  test('may impersonate a user with its groups', async () => {
    const [{ user }] = JSON.parse(readFileSync(api.kubeconfig, 'utf8')).users;
    const extra = { 'example.com/reason': ['audit'] };
    const as = { as: 'visitor', 'as-uid': '7', 'as-groups': ['a', 'b'], 'as-user-extra': extra };
    const groups = ['a', 'b', 'system:authenticated'];
    expect(await whoIs(kubeconfigWith({ ...user, ...as }))).toEqual({
      username: 'visitor',
      uid: '7',
      groups,
      extra,
    });
  });

  test('may name a plugin beside it, which is told what to answer', async () => {
    const apiVersion = 'client.authentication.k8s.io/v1';
    const file = kubeconfigWith({ exec: { apiVersion, command: './plugin', env: null } });
    const status = JSON.stringify({ token: (await api.kubectl(['create', 'token', 'reader'])).trim() });
    const script = `#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" | sed 's|}$|,"status":${status}}|'\n`;
    writeFileSync(join(file, '../plugin'), script, { mode: 0o755 });
    const client = await connect(file, testSignal());
    const review = await client.request('POST', '/apis/authentication.k8s.io/v1/selfsubjectreviews', {});
    expect(review).toHaveProperty('status.userInfo.username', 'system:serviceaccount:default:reader');
  });

  test.each(['HTTPS_PROXY', 'proxy-url'])('goes through %s, but not to loopback', async (setting) => {
    const asked: string[] = [];
    const proxy = createServer().on('connect', ({ url }, socket) => {
      asked.push(url!);
      const { port, hostname } = new URL(api.url);
      const onward = createConnection(Number(port), hostname, () => socket.write('HTTP/1.1 200 OK\r\n\r\n'));
      pipeline(socket, onward, socket, () => {});
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void (vi.unstubAllEnvs(), proxy.close()));
    for (const name of ['https_proxy', 'no_proxy', 'NO_PROXY']) vi.stubEnv(name, '');
    const address = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;
    vi.stubEnv('HTTPS_PROXY', setting === 'HTTPS_PROXY' ? address : '');

    const file = join(tempDir('kubeconfig'), 'config');
    const config = JSON.parse(readFileSync(api.kubeconfig, 'utf8'));
    config.clusters[0].cluster.server = 'https://hub.test:6443';
    if (setting === 'proxy-url') config.clusters[0].cluster[setting] = `http://${address}`;
    writeFileSync(file, JSON.stringify(config));
    for (const each of [file, api.kubeconfig])
      expect(await (await connect(each, testSignal())).get(KUBE_SYSTEM)).toBeDefined();
    expect(new Set(asked)).toEqual(new Set(['hub.test:6443']));
  });

  test('may point at "kubectl proxy", with no user', async () => {
    const proxy = local.start([tool('kubectl'), '--kubeconfig', api.kubeconfig, 'proxy', '--port=0']);
    const address = await eventually(() => /127\.0\.0\.1:\d+/.exec(proxy.output())?.[0] ?? false);
    const file = join(tempDir('kubeconfig'), 'config');
    const clusters = [{ name: 'a', cluster: { server: `http://${address}` } }];
    const contexts = [{ name: 'a', context: { cluster: 'a' } }];
    writeFileSync(file, JSON.stringify({ clusters, contexts, 'current-context': 'a' }));
    expect(await (await connect(file, testSignal())).get(KUBE_SYSTEM)).toBeDefined();
    await proxy.stop();
  });

  test('does not wait for ever on a credential plugin', async () => {
    const file = kubeconfigWith({ exec: { command: 'sleep', args: ['2'] } });
    const connecting = connect(file, testSignal(), { connectMs: 100, silenceMs: 100 });
    await expect(connecting).rejects.toThrow('its credential plugin gave no answer');
  });

  test('is read again on a 401', async () => {
    const file = api.kubeconfigForToken('expired');
    const client = await connect(file, testSignal());
    expect(client).toMatchObject({ server: api.url, caPem: readFileSync(api.caFile, 'utf8') });
    expect(isUnreachable(await errorOf(client.get(KUBE_SYSTEM)))).toBe(true);
    copyFileSync(api.kubeconfig, file);
    expect(await client.get(KUBE_SYSTEM)).toBeDefined();
  });

  test.each(['', 'users: [{token: hunter2}\n}', 'kind: Config'])(
    '%j is refused by name, unquoted',
    async (text) => {
      const file = join(tempDir('kubeconfig'), 'broken');
      writeFileSync(file, text);
      const error = await errorOf(connect(file, testSignal()));
      expect(error.message).toContain(`cannot use the kubeconfig ${file}`);
      expect(error.message).not.toContain('hunter2');
    },
  );
});

describe('a watch', () => {
  function follow(client: KubeClient, collection: Collection, options?: WatchOptions) {
    const seen: string[] = [];
    const stop = new AbortController();
    const nameOf = ({ metadata }: KubeObject) => metadata.name;
    const handlers = {
      listed: (items: KubeObject[]) => seen.push(`listed ${items.map(nameOf)}`),
      changed: (object: KubeObject) => seen.push(`changed ${nameOf(object)}`),
      deleted: (object: KubeObject) => seen.push(`deleted ${nameOf(object)}`),
    };
    const ended = watch(client, collection, handlers, stop.signal, options).catch((error) => error);
    return { seen, ended, stop, started: eventually(() => seen.length > 0) };
  }

  test('goes on where the server ended it, and resolves on abort', async () => {
    const namespace = await freshNamespace(admin);
    const secret = (name: string) => ({ apiVersion: 'v1', kind: 'Secret', metadata: { namespace, name } });
    const first = await admin.create(secret('a'));
    const collection = { apiVersion: 'v1', kind: 'Secret', namespace };
    const client = await connect(await api.kubeconfigFor('watcher', ['system:masters']), testSignal());
    const { seen, ended, stop, started } = follow(client, collection, { renewMs: 400 });
    await started;
    await admin.create(secret('b'));
    await eventually(() => api.requests('watcher').filter(({ verb }) => verb === 'watch').length > 1);
    await admin.delete(refOf(first), { uid: first.metadata.uid! });
    await eventually(() => expect(seen).toEqual(['listed a', 'changed b', 'deleted a']));
    stop.abort();
    expect(await ended).toBeUndefined();
  });

  test('lists again when its version has expired', async () => {
    const namespace = await freshNamespace(admin);
    let lists = 0;
    async function list(collection: Collection) {
      const result = await admin.list(collection);
      if (lists++ > 0) return result;
      await admin.create(configMap(namespace, 'missed'));
      await compact();
      return result;
    }
    const { seen, stop } = follow({ ...admin, list }, { ...CONFIG_MAPS, namespace });
    await eventually(() => expect(seen.slice(0, 2)).toEqual(['listed ', 'listed missed']));
    stop.abort();
  });

  test('rejects when it is forbidden', async () => {
    const client = await connect(await api.kubeconfigFor('nobody'), testSignal());
    const ignore = () => {};
    const handlers = { listed: ignore, changed: ignore, deleted: ignore };
    await expect(watch(client, CONFIG_MAPS, handlers, testSignal())).rejects.toMatchObject({ status: 403 });
  });

  test('rejects when its kind goes', async () => {
    const crd = await admin.create(widgetCrd('watched.example'));
    const collection = { apiVersion: 'watched.example/v1', kind: 'Widget' };
    await eventually(() => admin.list(collection));
    const { ended, started } = follow(admin, collection);
    await started;
    await admin.delete(refOf(crd), { uid: crd.metadata.uid! });
    expect(isKindNotServed(await ended)).toBe(true);
  });

  test('rejects when the server dies', async () => {
    const { ended, started } = follow(admin, { apiVersion: 'v1', kind: 'Namespace' });
    await started;
    await api.kill();
    expect(isUnreachable(await ended)).toBe(true);
    expect(isUnreachable(await errorOf(admin.get(KUBE_SYSTEM)))).toBe(true);
  });
});
