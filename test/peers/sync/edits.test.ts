/** Edits that must not be lost: by server-side apply, around a deletion, and from exported files. */
import { beforeAll, describe, expect, test } from 'vitest';
import { FINALIZER } from '../../../agent/api/names.ts';
import { refOf } from '../../../agent/api/object.ts';
import { canonicalSpec, type RawSpec } from '../../../agent/api/spec.ts';
import { commitEdits, deletePxe, livingPxe } from '../../../agent/site/edits/edits.ts';
import { eventually } from '../../lab/eventually.ts';
import { changePxe, commandsOf } from '../../site/commands.ts';
import { type Server, startServer } from './peers.ts';
import { BOOT } from './synced-site.ts';
import { listing, machine, siteWithTwoPeers } from './two-peers.ts';

let server: Server;
beforeAll(async () => void (server = await startServer()));

async function syncedSite(spec?: RawSpec) {
  const site = await siteWithTwoPeers(server, spec);
  const { agent, cluster, hub, stored } = site;
  async function expectEverywhere(spec: RawSpec | undefined) {
    await agent.settle();
    expect(stored()?.spec).toEqual(spec);
    for (const peer of [cluster, hub]) {
      const copy = await peer.get('p');
      expect(copy && canonicalSpec(copy.spec)).toEqual(spec);
    }
  }
  const deleteAtHub = async () => hub.delete((await hub.get('p'))!);
  return { ...site, expectEverywhere, deleteAtHub };
}

describe('a server-side apply', () => {
  const FULL = {
    ...listing(1, 2),
    vars: { a: 1 },
    files: { motd: 'hello' },
    install: { attempts: 2 },
    k3s: { server: 'https://192.0.2.2:6443' },
  };

  test('drops what it drops from a PXE that the agent created, also with the link cut', async () => {
    const { cluster, whileCut, expectEverywhere } = await syncedSite(FULL);
    await whileCut('cluster', async () => {
      await cluster.apply('p', FULL);
      await cluster.apply('p', listing(1));
    });
    await expectEverywhere(listing(1));
    await cluster.apply('p', { boot: BOOT });
    await expectEverywhere({ boot: BOOT });
  });

  test('drops a machine that the site has added or edited, once its file has listed it', async () => {
    const { hub, save, expectEverywhere } = await syncedSite();
    await hub.apply('p', listing(1));
    await expectEverywhere(listing(1));
    const edited = { boot: BOOT, machines: [machine(1, { reinstall: 1, vars: { a: 1 } }), machine(2)] };
    await save(edited);
    await expectEverywhere(edited);
    await hub.apply('p', listing(1, 2));
    await expectEverywhere(edited);
    await hub.apply('p', listing(3));
    await expectEverywhere(listing(3));
  });

  test("keeps the site's machines and vars, even when its file drops the keys that hold them", async () => {
    const { hub, save, expectEverywhere } = await syncedSite();
    const fileWith = (vars: object, ...more: object[]) => ({
      boot: BOOT,
      vars,
      machines: [machine(1, { vars }), ...more],
    });
    await hub.apply('p', fileWith({ git: 1 }));
    await expectEverywhere(fileWith({ git: 1 }));
    await save(fileWith({ git: 1, site: 1 }, machine(2)));
    await expectEverywhere(fileWith({ git: 1, site: 1 }, machine(2)));

    await hub.apply('p', fileWith({ git: 2 }));
    await expectEverywhere(fileWith({ git: 2, site: 1 }, machine(2)));
    await hub.apply('p', listing(1));
    await expectEverywhere(fileWith({ site: 1 }, machine(2)));
    await hub.apply('p', { boot: BOOT });
    await expectEverywhere({ ...listing(2), vars: { site: 1 } });
  });

  test.each([
    ['at its first apply', false],
    ['after it has applied the url too', true],
  ])("changes an asset's url to a path %s", async (_, appliedBefore) => {
    const withAsset = (asset: object) => ({ boot: { kernel: asset }, assets: { extra: asset } });
    const byUrl = withAsset({ url: 'http://127.0.0.1:1/kernel', sha256: 'a'.repeat(64) });
    const { cluster, expectEverywhere } = await syncedSite(byUrl);
    if (appliedBefore) await cluster.apply('p', byUrl);
    await cluster.apply('p', withAsset(BOOT.kernel));
    await expectEverywhere(withAsset(BOOT.kernel));
  });
});

describe('an edit that the site has not read beats a deletion', () => {
  test.each(['before', 'after'])('that came %s it', async (order) => {
    const { hub, whileCut, expectEverywhere, deleteAtHub } = await syncedSite(listing(1));
    const [{ metadata }] = await hub.list('PXEMachine');
    const steps = [deleteAtHub, () => hub.apply('p', listing(1, 2))];
    await whileCut('hub', async () => {
      for (const step of order === 'before' ? steps : steps.reverse()) await step();
    });
    await expectEverywhere(listing(1, 2));
    expect((await hub.list('PXEMachine'))[0].metadata.uid).toBe(metadata.uid);
  });

  test('though the agent stops as soon as it has read the edit', async () => {
    const { agent, hub, whileCut, expectEverywhere, deleteAtHub } = await syncedSite(listing(1));
    await whileCut('hub', async () => {
      await deleteAtHub();
      await hub.apply('p', listing(1, 2));
      agent.onStep = (step) => step === 'before mergePatch PXE' && agent.crash();
    });
    expect(agent.running()).toBe(false);
    agent.onStep = () => {};
    await agent.start();
    await expectEverywhere(listing(1, 2));
  });

  test("and stays as the peer's side of a conflict", async () => {
    const valued = (a: string) => ({ boot: BOOT, vars: { a } });
    const { hub, save, whileCut, deleteAtHub } = await syncedSite(valued('old'));
    await whileCut('hub', async () => {
      await save(valued('site'));
      await deleteAtHub();
      await hub.apply('p', valued('hub'));
    });
    expect(await hub.get('p')).toMatchObject({
      spec: valued('hub'),
      status: { conflicts: [{ siteValue: '"site"', peerValue: '"hub"' }] },
    });
  });

  test('that the site has made too', async () => {
    const { agent, hub, whileCut, expectEverywhere, deleteAtHub } = await syncedSite(listing(1));
    await whileCut('hub', async () => {
      await deletePxe(agent.site, 'p');
      await deleteAtHub();
      await hub.apply('p', listing(1, 2));
    });
    await expectEverywhere(listing(1, 2));
  });

  test('that the site has begun to carry out', async () => {
    const { agent, hub, expectEverywhere } = await syncedSite(listing(1));
    const ref = refOf((await hub.get('p'))!);
    await server.admin.mergePatch(ref, { metadata: { finalizers: ['example.com/other', FINALIZER] } });
    await server.api.kubectl(['delete', 'pxe', 'p', '-n', hub.namespace, '--wait=false']);
    await eventually(() => !livingPxe(agent.site, 'p'));
    await hub.apply('p', listing(1, 2));
    await eventually(async () => (await hub.get('p'))?.metadata.finalizers?.length === 1);
    await server.admin.mergePatch(ref, { metadata: { finalizers: [] } });
    await expectEverywhere(listing(1, 2));
  });

  test.each([
    ['with an edit', { ...listing(1), vars: { a: 1 } }, { ...listing(1), vars: { a: 1 } }],
    ['but not without one', listing(1), undefined],
  ])('after the loss of the store, %s', async (_, applied, expected) => {
    const { agent, hub, whileCut, expectEverywhere, deleteAtHub, loseStore } = await syncedSite(listing(1));
    agent.cut('cluster');
    await whileCut('hub', async () => {
      await loseStore();
      await deleteAtHub();
      await hub.apply('p', applied);
      await agent.start();
    });
    agent.mend('cluster');
    await expectEverywhere(expected);
  });

  test('but a file that changes nothing is no edit', async () => {
    const { hub, whileCut, expectEverywhere, deleteAtHub } = await syncedSite(listing(1));
    await whileCut('hub', () => deleteAtHub().then(() => hub.apply('p', listing(1))));
    await expectEverywhere(undefined);
  });
});

describe('a file from kubectl or from Git', () => {
  const FIRST = { boot: BOOT, vars: { a: 0, b: 0 }, machines: [machine(1)] };
  const withVars = (vars: object) => (spec) => ({ ...spec, vars: { ...spec.vars, ...vars } });

  async function siteWithExports() {
    const { agent, cluster, hub } = await siteWithTwoPeers(server, FIRST);
    const peers = { cluster, hub };
    const apply = async (file, vars: object) =>
      (await commandsOf(agent.site).apply({ documents: [{ ...file, spec: withVars(vars)(file.spec) }] }))
        .findings;
    return { agent, peers, apply, spec: () => livingPxe(agent.site, 'p')!.spec };
  }

  describe.each(['cluster', 'hub'] as const)('an export from the %s', (peer) => {
    const kubectlGet = (peers) => server.api.get('-n', peers[peer].namespace, 'pxe', 'p');

    test('is merged with what the hub and the site have changed since, and is refused on a conflict', async () => {
      const { agent, peers, apply, spec } = await siteWithExports();
      const file = await kubectlGet(peers);
      await peers.hub.edit('p', (old) => ({
        ...withVars({ c: 1 })(old),
        machines: [machine(1), machine(2)],
      }));
      await agent.settle();
      await changePxe(agent.site, 'p', withVars({ b: 1 }));
      expect(await apply(file, { b: 2 })).toMatchObject([
        { message: expect.stringContaining('spec.vars.b was changed') },
      ]);
      expect(await apply(file, { a: 1 })).toEqual([]);
      await agent.settle();
      expect(spec()).toEqual({ boot: BOOT, vars: { a: 1, b: 1, c: 1 }, machines: [machine(1), machine(2)] });
    });

    test('that was made during an outage brings the edits that the site has not read', async () => {
      const { agent, peers, apply, spec } = await siteWithExports();
      agent.cut(peer);
      await peers[peer].edit('p', withVars({ c: 1 }));
      await changePxe(agent.site, 'p', withVars({ b: 1 }));
      expect(await apply(await kubectlGet(peers), { a: 1 })).toEqual([]);
      expect(spec().vars).toEqual({ a: 1, b: 1, c: 1 });
      agent.mend(peer);
      await agent.settle();
      expect([spec().vars, (await peers[peer].get('p'))!.spec]).toEqual([{ a: 1, b: 1, c: 1 }, spec()]);
    });

    test('is refused if the site never read its version, or if the PXE was created anew', async () => {
      const { agent, peers, apply, spec } = await siteWithExports();
      const refused = [{ path: ['metadata', 'generation'] }];
      agent.cut(peer);
      await peers[peer].edit('p', withVars({ c: 'taken back' }));
      const unread = await kubectlGet(peers);
      await peers[peer].edit('p', () => FIRST);
      agent.mend(peer);
      await agent.settle();
      expect(await apply(unread, { a: 1 })).toMatchObject(refused);

      const ofDeleted = await kubectlGet(peers);
      await deletePxe(agent.site, 'p');
      await agent.settle();
      await commitEdits(agent.site, [{ name: 'p', spec: { boot: BOOT } }]);
      await agent.settle();
      expect(await apply(ofDeleted, { a: 1 })).toMatchObject(refused);
      expect(spec()).toEqual({ boot: BOOT });
    });
  });

  test("a server-side apply keeps the site's machines and counters, and a client-side one does not", async () => {
    const { agent, peers, spec } = await siteWithExports();
    async function fromGit(a: number, ...flags: string[]) {
      const manifest = {
        apiVersion: 'pxelet.dev/v1alpha1',
        kind: 'PXE',
        metadata: { name: 'p' },
        spec: withVars({ a })(FIRST),
      };
      await server.api.kubectl(
        ['apply', '-n', peers.hub.namespace, ...flags, '-f', '-'],
        JSON.stringify(manifest),
      );
      await agent.settle();
    }
    const serverSide = ['--server-side', '--field-manager=git', '--force-conflicts'];
    await fromGit(1, ...serverSide);
    const machines = [{ ...machine(1), reinstall: 1 }, machine(2)];
    await changePxe(agent.site, 'p', (old) => ({ ...withVars({ b: 'site' })(old), machines }));
    await agent.settle();

    await fromGit(2, ...serverSide);
    expect(spec()).toEqual({ boot: BOOT, vars: { a: 2, b: 0 }, machines });
    await fromGit(3);
    expect(spec().machines).toEqual([machine(1)]);
  });
});
