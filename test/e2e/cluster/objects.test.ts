/** What a PXE becomes in the cluster, and how it stays so. */
import { beforeAll, describe, expect, test } from 'vitest';
import { agentGroup, grant } from '../../../agent/api/rbac.ts';
import { eventually } from '../../lab/eventually.ts';
import { secretNamed } from '../../lab/objects.ts';
import { agentUser } from '../../lab/rbac.ts';
import {
  type Cluster,
  configMap,
  createSite,
  machine,
  objectsOf,
  pxe,
  type Site,
  startCluster,
  startSite,
} from './cluster-agent.ts';

let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster();
});

const EVERY_SECOND = '* * * * * *';

/** Each resync reads the CRDs, which the audit log shows. */
async function resyncs(site: Site, count: number) {
  const seen = () => site.requests().filter(({ name }) => name === 'pxemachines.pxelet.dev').length;
  const wanted = seen() + count;
  await eventually(() => seen() >= wanted);
}

describe.concurrent('objects', () => {
  test('manifests are applied within the allow lists, and follow the spec', async () => {
    const site = await createSite(cluster, 'allow', { cluster: { allowNamespaces: ['allow-more'] } });
    const rules = [{ apiGroups: [''], resources: ['configmaps'], verbs: ['*'] }];
    await cluster.kubectl(['create', 'namespace', 'allow-more']);
    for (const object of grant('allow', 'manifests', rules, 'allow-more'))
      await cluster.kubectl(['create', '-f', '-'], JSON.stringify(object));
    await site.start();

    const allowed = [
      configMap('near', { count: '{{ machines.size }}' }),
      configMap('far', undefined, { namespace: 'allow-more' }),
    ];
    const forbidden = [
      configMap('stray', undefined, { namespace: 'default' }),
      JSON.stringify({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'robot' } }),
    ];
    await site.apply(pxe({ machines: [machine(1)], manifests: [...allowed, ...forbidden] }));
    const message = await site.ready('ApplyFailed');
    expect(message).toMatch(/stray.*allowNamespaces/);
    expect(message).toMatch(/robot.*allowKinds/);
    expect(site.writes().filter(({ name }) => name === 'stray' || name === 'robot')).toEqual([]);
    expect((await site.get('configmap/near')).data).toEqual({ count: '1' });

    await site.apply(pxe({ machines: [machine(1)], manifests: allowed }));
    await site.ready();
    const { inventory } = (await site.get('pxe/tills')).status;
    expect(inventory.map(({ namespace, name }) => `${namespace}/${name}`).sort()).toEqual([
      'allow-more/far',
      'allow/m1',
      'allow/m1-boot',
      'allow/near',
    ]);

    await site.apply(pxe({ machines: [machine(1)], manifests: [] }));
    await site.hasObjects(objectsOf(1));
    await eventually(async () => expect(await cluster.within('allow-more').list('configmap')).toEqual([]));
  });

  test('a machine and a manifest move between PXEs without being deleted', async () => {
    const site = await startSite(cluster, 'move');
    const moving = { machines: [machine(1)], manifests: [configMap('shared')] };
    const owners = async () =>
      (await site.list('pxemachine', 'secret', 'configmap')).map(({ metadata }) => [
        metadata.uid,
        metadata.labels['pxelet.dev/pxe'],
      ]);
    await site.apply(pxe(moving));
    await site.ready();
    const before = await owners();
    expect(before).toHaveLength(3);

    await site.apply(pxe(moving, 'kiosks'));
    expect(await site.ready('Claimed', 'kiosks')).toContain('tills');
    expect(await owners()).toEqual(before);

    await site.apply(pxe({ manifests: [] }));
    await site.ready('Serving', 'kiosks');
    await eventually(async () => expect(await owners()).toEqual(before.map(([uid]) => [uid, 'kiosks'])));
    expect(site.writes().filter(({ verb }) => verb === 'delete')).toEqual([]);
  });

  test('a manifest that moves to a PXE whose image is not on site yet is kept for it', async () => {
    const site = await startSite(cluster, 'await');
    await site.apply(pxe({ manifests: [configMap('shared'), configMap('dropped')] }));
    await site.ready();
    const { uid } = (await site.get('configmap/shared')).metadata;

    const assets = { image: { url: 'http://127.0.0.1:9/image', sha256: '0'.repeat(64) } };
    await site.apply(pxe({ assets, manifests: [configMap('shared')] }, 'kiosks'));
    await site.ready('AssetsPending', 'kiosks');
    await site.apply(pxe({ manifests: [] }));
    await site.ready();
    await site.hasObjects(['ConfigMap/shared']);

    await site.patch('pxe/kiosks', { spec: { assets: null } });
    await eventually(async () =>
      expect((await site.get('configmap/shared')).metadata).toMatchObject({
        uid,
        labels: { 'pxelet.dev/pxe': 'kiosks' },
      }),
    );
  });

  test('drift in a built-in kind is put right by the watch, with no resync', async () => {
    const site = await startSite(cluster, 'watch', { cluster: { resync: '0 0 29 2 *' } });
    await site.apply(pxe({ machines: [machine(1)], manifests: [configMap('mine')] }));
    await site.ready();

    await site.patch('configmap/mine', { data: { key: 'edited' } });
    await site.delete('secret/m1-boot');
    await site.delete('pxemachine/m1');
    await site.hasObjects([...objectsOf(1), 'ConfigMap/mine']);
    await eventually(async () => expect((await site.get('configmap/mine')).data).toEqual({ key: 'value' }));
  });

  test('any kind is put right by the resync, which otherwise writes nothing, also after a restart', async () => {
    const allowKinds = ['ConfigMap', 'ServiceAccount'];
    const site = await createSite(cluster, 'rest', { cluster: { resync: EVERY_SECOND, allowKinds } });
    const verbs = '--verb=get,list,create,patch,delete';
    await site.kubectl(['create', 'role', 'more', verbs, '--resource=serviceaccounts']);
    await site.kubectl(['create', 'rolebinding', 'more', '--role=more', `--group=${agentGroup('rest')}`]);
    await site.start();
    const robot = { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'robot' } };
    const manifests = [JSON.stringify(robot), configMap('mine')];
    await site.apply(pxe({ machines: [machine(1), machine(2)], manifests }));
    await site.ready();

    await site.delete('serviceaccount/robot');
    await eventually(() => site.get('serviceaccount/robot'));
    await site.install(1);
    await site.hasPhase(1, 'Installed');
    await eventually(async () => (await site.get('pxe/tills')).status.machines.installed === 1);
    await resyncs(site, 3);

    const settled = site.writes().length;
    await resyncs(site, 3);
    await site.agent.kill();
    await site.start();
    await resyncs(site, 3);
    expect(site.writes().slice(settled)).toEqual([]);
    await site.agent.stop();
  });

  test('suspend starts no install, applies only PXEMachines, and prunes nothing until it is lifted', async () => {
    const site = await startSite(cluster, 'suspend');
    await site.apply(pxe({ machines: [machine(1)] }));
    await site.ready();

    await site.apply(pxe({ machines: [machine(2)], suspend: true }));
    await site.ready('Suspended');
    expect(await site.boot(2)).toBeUndefined();
    expect(await site.objects()).toEqual([...objectsOf(1), 'PXEMachine/m2'].sort());

    await site.apply(pxe({ machines: [machine(2)], suspend: false }));
    await site.hasObjects(objectsOf(2));
    expect(await site.boot(2)).toBeDefined();
  });

  test("one PXE's refused object holds up no other, and is applied once it is permitted", async () => {
    const site = await startSite(cluster, 'apart', { cluster: { allowKinds: ['ServiceAccount'] } });
    const robot = JSON.stringify({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'robot' } });
    await site.apply(pxe({ manifests: [robot] }, 'broken'));
    expect(await site.ready('ApplyFailed', 'broken')).toContain('forbidden');

    await site.apply(pxe({ machines: [machine(1)] }));
    await site.ready();
    expect(await site.objects()).toEqual(objectsOf(1));

    await site.kubectl(['create', 'role', 'more', '--verb=*', '--resource=serviceaccounts']);
    await site.kubectl(['create', 'rolebinding', 'more', '--role=more', `--user=${agentUser('apart')}`]);
    await site.ready('Serving', 'broken');
  });

  test('a bad revision from kubectl prunes nothing, and Events say what an operator should know', async () => {
    const site = await startSite(cluster, 'invalid');
    await site.apply(pxe({ machines: [machine(1), machine(2)] }));
    await site.ready();

    await site.apply(pxe({ machines: [machine(1), machine(3, { macs: machine(1).macs })] }));
    expect(await site.ready('Invalid')).toContain('spec.machines[1].macs[0]');
    await site.apply(pxe({ machines: [machine(1)], files: { motd: '{{ nowhere }}' } }));
    expect(await site.ready('RenderFailed')).toMatch(/spec\.files.*motd.*nowhere/);
    expect(await site.objects()).toEqual([...objectsOf(1, 2), 'PXEMachine/m3'].sort());

    await site.curl('-d', 'no disk found', `${await site.boot(1)}failed`);
    await eventually(async () => {
      const described = await site.kubectl(['describe', 'pxe/tills', 'pxemachine/m1']);
      expect(described).toMatch(/Normal +Serving .* pxelet +serving 2 machines/);
      expect(described).toMatch(/Warning +Invalid .* pxelet .*already used by machine m1/);
      expect(described).toMatch(/Normal +Installing .* pxelet +received the installer/);
      expect(described).toMatch(/Warning +InstallFailed .* pxelet .*no disk found/);
    });
  });

  test('a Secret is rendered again when it changes, and its values reach no log, status or Event', async () => {
    const site = await startSite(cluster, 'secrets');
    const secret = (password: string) => secretNamed('site', { password });
    const spec = {
      policy: 'Always',
      machines: [machine(1)],
      secrets: ['site'],
      files: { motd: '{{ secrets.site.password }}' },
    };
    const served = async () => site.curl(`${await site.boot(1)}files/motd`);
    await site.apply(pxe(spec));
    expect(await site.ready('SecretMissing')).toContain('the Secret site');

    for (const password of ['hush-One', 'hush-Two']) {
      await site.apply(secret(password));
      await eventually(async () =>
        expect(Object.values((await site.get('secret/m1-boot')).data)).toContain(btoa(password)),
      );
      expect(await served()).toBe(password);
    }

    // The server quotes the value that it refuses.
    const quoted = configMap('bad', { '{{ secrets.site.password }} !': '' });
    await site.apply(pxe({ ...spec, manifests: [quoted] }));
    await site.ready('ApplyFailed');
    await site.curl('-d', 'the password was hush-Two', `${await site.boot(1)}failed`);
    await eventually(async () => JSON.stringify(await site.list('event')).includes('reported a failure'));
    const shown = JSON.stringify([
      await site.list('pxe', 'pxemachine', 'event'),
      await site.status(),
      await site.agent.cli(['describe', 'machine', 'm1']),
      site.agent.logs(),
    ]);
    for (const value of ['hush-One', 'hush-Two']) {
      expect(shown).not.toContain(value);
      expect(shown).not.toContain(btoa(value));
    }

    await site.network.ip('link set eth0 down');
    await site.agent.restart('SIGKILL');
    await site.link('unreachable');
    expect(await served()).toBe('hush-Two');
  });

  test('the CRD takes every spelling of a MAC and refuses others, and kubectl explains its fields', async () => {
    const site = await startSite(cluster, 'macs');
    const spellings = [
      '52:54:00:0A:0B:00',
      '52-54-00-0a-0b-01',
      '5254000A0B02',
      '5254.000a.0b03',
      '5254-000a-0b04',
      '525400-0a0b05',
      '52:54:0:a:b:6',
      ' 52 54 00 0a 0b 07 ',
      '52.54.00.0a.0b.08',
    ];
    const apply = (object) => site.kubectl(['apply', '-f', '-'], JSON.stringify(object));
    await apply(pxe({ machines: [machine(1, { macs: spellings })] }));
    await site.ready();
    expect((await site.get('pxemachine/m1')).spec.macs).toEqual(
      spellings.map((_, n) => `52:54:00:0a:0b:0${n}`),
    );
    expect((await site.get('pxe/tills')).spec.machines[0].macs).toEqual(spellings);

    const short = pxe({ machines: [machine(1, { macs: ['52:54:00:0a:0b'] })] });
    await expect(apply(short)).rejects.toThrow('spec.machines[0].macs[0]');
    await expect(apply(pxe({ polcy: 'Once' }))).rejects.toThrow(/unknown field.*polcy/);
    expect(await eventually(() => site.kubectl(['explain', 'pxe.spec.machines.reinstall']))).toContain(
      'Raise it to wipe',
    );
  });
});
