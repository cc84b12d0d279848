/** What the agent writes to a copy: patches whose outcome it knows without asking, and a status that fits. */
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { LIMITS } from '../../../agent/api/limits.ts';
import { API_VERSION, BASE_ANNOTATION } from '../../../agent/api/names.ts';
import { type KubeObject, refOf } from '../../../agent/api/object.ts';
import { canonicalSpec, type RawSpec } from '../../../agent/api/spec.ts';
import type { KubeClient } from '../../../agent/kube/client.ts';
import { disowned, specFieldsOf } from '../../../agent/peers/sync/managed-fields.ts';
import { disownSpec, updateCopy } from '../../../agent/peers/sync/write.ts';
import { siteView } from '../../../agent/site/status/views.ts';
import { eventually, eventuallyFails } from '../../lab/eventually.ts';
import { createPeer, type Server, startServer } from './peers.ts';
import { BOOT } from './synced-site.ts';
import { listing, machine, siteWithTwoPeers } from './two-peers.ts';

let server: Server;
beforeAll(async () => void (server = await startServer()));

const LONG = 'x'.repeat(150);
const withSpec = ({ metadata: { managedFields, ...metadata }, ...copy }: KubeObject, spec: RawSpec) => ({
  ...copy,
  spec,
  metadata: { ...metadata, annotations: { [BASE_ANNOTATION]: metadata.resourceVersion! } },
});

describe('a patch', () => {
  const vars = fc.dictionary(
    fc.constantFrom('a', 'b', 'c'),
    fc.constantFrom<unknown>(1, LONG, [null], { x: LONG }),
  );
  const machines = fc.uniqueArray(fc.record({ n: fc.integer({ min: 1, max: 5 }), vars }), {
    selector: ({ n }) => n,
  });
  const specs = fc
    .record({
      vars,
      files: fc.dictionary(fc.constantFrom('a/b', 'c~1'), fc.constantFrom('', LONG)),
      machines: machines.map((all) => all.map(({ n, vars }) => machine(n, { vars }))),
      manifests: fc.array(fc.constantFrom(LONG, `${LONG}y`, ''), { maxLength: 4 }),
    })
    .map((spec) => canonicalSpec(JSON.parse(JSON.stringify({ boot: BOOT, ...spec }))));

  test('leaves the spec, the generation and the owners as the agent has worked them out, with no read', async () => {
    const peer = await createPeer(server);
    const patchOnly = { patch: server.client.patch } as KubeClient;
    const ownersOf = (copy: KubeObject) =>
      Object.fromEntries(
        copy.metadata
          .managedFields!.filter((entry) => !entry.subresource)
          .map((entry) => [entry.manager, specFieldsOf(entry)]),
      );
    let runs = 0;
    const property = fc.asyncProperty(specs, fc.array(specs, { minLength: 4 }), async (spec, edits) => {
      const metadata = { name: `p${runs++}`, namespace: peer.namespace };
      let copy = await peer.admin.applyAs('gitops', { apiVersion: API_VERSION, kind: 'PXE', metadata, spec });
      for (const edit of edits) {
        copy = await disownSpec(patchOnly, await updateCopy(patchOnly, copy, withSpec(copy, edit)));
        const live = (await peer.get(metadata.name))!;
        const { generation, resourceVersion } = live.metadata;
        expect(live.spec).toEqual(edit);
        expect(copy.metadata).toMatchObject({ generation, resourceVersion });
        expect(ownersOf(copy)).toEqual(ownersOf(live));
        expect(disowned(live)).toEqual(live.metadata.managedFields);
        const status = { observedGeneration: generation };
        copy.metadata.resourceVersion = await peer.admin.patch(refOf(copy), { status }, 'status');
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 12, endOnFailure: true });
  });

  test.each([
    ['another field', { ...listing(1, 2), vars: { a: 1 } }],
    ['the position of its machine', listing(2)],
  ])('is a conflict once someone has changed %s', async (_, theirs) => {
    const peer = await createPeer(server);
    const copy = await peer.create('p', listing(1, 2));
    await peer.edit('p', () => theirs);
    const ours = { boot: BOOT, machines: [machine(1, { reinstall: 1 }), machine(2)] };
    await expect(updateCopy(server.client, copy, withSpec(copy, ours))).rejects.toMatchObject({
      status: 409,
    });
    expect((await peer.get('p'))!.spec).toEqual(theirs);
  });

  test('disowns the spec also if the entries are in another order than it thought', async () => {
    const peer = await createPeer(server);
    const copy = await peer.create('p', listing(1));
    copy.metadata.managedFields!.push({ manager: 'a' }, { manager: 'b' });
    await disownSpec(server.client, copy);
    const live = (await peer.get('p'))!;
    expect(live.metadata.managedFields!.map(specFieldsOf)).toEqual([
      { '.': {}, 'f:boot': {}, 'f:machines': {} },
    ]);
  });

  test('of the agent makes it read no copy again', async () => {
    const { agent, hub, save } = await siteWithTwoPeers(server, listing(1));
    const reads = () =>
      server.api
        .requests('admin')
        .filter(
          ({ verb, resource, namespace }) =>
            `${verb} ${resource} ${namespace}` === `get pxes ${hub.namespace}`,
        );
    const before = reads().length;
    for (const spec of [listing(1, 2), listing(2), { ...listing(2), vars: { a: 1 } }]) {
      await save(spec);
      await agent.settle();
    }
    expect(reads()).toHaveLength(before);
  });
});

test('a watch of versions gets the name and the version of each change', async () => {
  const peer = await createPeer(server);
  const collection = { apiVersion: API_VERSION, kind: 'PXE', namespace: peer.namespace, versionsOnly: true };
  const { resourceVersion } = await peer.admin.list(collection);
  const { metadata } = await peer.create('p', listing(1));
  await peer.delete((await peer.get('p'))!);
  const query = { resourceVersion, timeoutSeconds: 50 };
  const options = { signal: new AbortController().signal, keepAliveMs: 50_000, silenceMs: 50_000 };
  const events: [string, object][] = [];
  for await (const { type, object } of peer.admin.events(collection, query, options))
    if (events.push([type, object.metadata]) === 2) break;
  expect(events).toEqual([
    ['ADDED', { name: 'p', resourceVersion: metadata.resourceVersion }],
    ['DELETED', { name: 'p', resourceVersion: expect.stringMatching(/^\d+$/) }],
  ]);
});

describe('the link breaks after the agent has read an edit, and the field is edited again', () => {
  const withVar = (a: string) => ({ ...listing(1), vars: { a } });

  async function brokenOff() {
    const site = await siteWithTwoPeers(server, withVar('old'));
    const { agent, hub } = site;
    agent.onStep = () => site.stored()?.spec.vars?.a === 'read' && agent.cut('hub');
    await hub.edit('p', () => withVar('read'));
    await eventually(() => agent.site.peers.get('hub')?.link === 'unreachable');
    agent.onStep = () => {};
    return site;
  }
  const conflictsOf = ({ agent, stored }: Awaited<ReturnType<typeof brokenOff>>) =>
    agent.site.conflicts(stored()!).map(({ ours, theirs }) => [ours, theirs]);

  test('a new value is an ordinary edit', async () => {
    const site = await brokenOff();
    await site.whileCut('hub', () => site.hub.edit('p', () => withVar('new')));
    expect(site.stored()?.spec).toEqual(withVar('new'));
    expect(conflictsOf(site)).toEqual([]);
  });

  test('the old value is a conflict, as it may come from a restore', async () => {
    const site = await brokenOff();
    await site.whileCut('hub', () => site.hub.edit('p', () => withVar('old')));
    expect(conflictsOf(site)).toEqual([['read', 'old']]);
  });

  test('an edit on site meanwhile is a conflict', async () => {
    const site = await brokenOff();
    await site.save(withVar('site'));
    await site.whileCut('hub', () => site.hub.edit('p', () => withVar('new')));
    expect(conflictsOf(site)).toEqual([['site', 'new']]);
  });

  test('but a peer that has lost a write is known to be restored, so there a new value is a conflict', async () => {
    const site = await siteWithTwoPeers(server, withVar('old'));
    const snapshot = await site.hub.readKeys();
    await site.hub.edit('p', () => withVar('read'));
    await site.agent.settle();
    await site.whileCut('hub', async () => {
      await site.hub.writeKeys(snapshot);
      for (const value of ['new', 'newer']) await site.hub.edit('p', () => withVar(value));
    });
    expect(conflictsOf(site)).toEqual([['read', 'newer']]);
  });
});

describe('a status', () => {
  test('lists only so many objects, and prune still finds them all', async () => {
    const manifests = Array.from(
      { length: LIMITS.sharedInventory + 5 },
      (_, n) => `{apiVersion: v1, kind: ConfigMap, metadata: {name: map-${n}}}`,
    );
    const { agent, cluster, save } = await siteWithTwoPeers(server, { boot: BOOT, manifests });
    const { status } = (await cluster.get('p'))!;
    expect(status).toMatchObject({
      objects: manifests.length,
      inventory: { length: LIMITS.sharedInventory },
    });
    await save({ boot: BOOT });
    await agent.settle(async () => expect(await cluster.list('ConfigMap')).toEqual([]));
  });

  test('loses a count that has fallen to zero', async () => {
    const { agent, hub } = await siteWithTwoPeers(server, listing(1));
    await hub.admin.patch(refOf((await hub.get('p'))!), { status: { machines: { halted: 1 } } }, 'status');
    await agent.settle(async () =>
      expect((await hub.get('p'))!.status).not.toHaveProperty('machines.halted'),
    );
  });

  test('that the peer refuses is an error at the site, without a gap, until it is taken', async () => {
    const { agent, hub, save } = await siteWithTwoPeers(server, listing(1));
    const metadata = { name: hub.namespace };
    const apiVersion = 'admissionregistration.k8s.io/v1';
    const rule = {
      apiGroups: ['pxelet.dev'],
      apiVersions: ['*'],
      operations: ['UPDATE'],
      resources: ['pxes/status'],
    };
    await hub.admin.create({
      ...{ apiVersion, kind: 'ValidatingAdmissionPolicy', metadata },
      spec: {
        matchConstraints: { resourceRules: [rule] },
        validations: [
          {
            expression: `request.namespace != '${hub.namespace}' || object.status.machines.total < 2`,
            message: 'too many',
          },
        ],
      },
    });
    await hub.admin.create({
      ...{ apiVersion, kind: 'ValidatingAdmissionPolicyBinding', metadata },
      spec: { policyName: metadata.name, validationActions: ['Deny'] },
    });
    const ref = refOf((await hub.get('p'))!);
    await eventuallyFails(
      () => hub.admin.patch(ref, { status: { machines: { total: 9 } } }, 'status'),
      /too many/,
    );

    const errors = () => siteView(agent.site, []).peers.flatMap(({ errors }) => errors);
    await save(listing(1, 2));
    await eventually(() => errors().length > 0);
    const atEachTry: string[][] = [];
    agent.onStep = (step) => step === 'before patch PXE status' && atEachTry.push(errors());
    await eventually(() => atEachTry.length > 5);
    for (const shown of atEachTry) expect(shown).toEqual([expect.stringMatching(/^p: .*too many/)]);
    expect(siteView(agent.site, []).pxes[0].conditions.at(-1)).toMatchObject({
      status: 'False',
      reason: 'Refused',
    });

    await save(listing(1));
    await agent.settle();
    expect(errors()).toEqual([]);
  });
});
