import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import {
  conditionOf,
  createSite,
  type Hub,
  MAC,
  namespaceAt,
  startHub,
  startSite,
  type Uplink,
  workers,
} from '../../hub/fleet.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { smallImage } from '../../lab/small-image.ts';
import { eventually } from '../../lab/eventually.ts';
import { standInInstaller } from '../../site/installer/box.ts';
import { INSTALLER, siteWithLan } from './site-with-lan.ts';

let hub: Hub;
let withCluster: { uplink: Uplink; k3s: ApiServer };

beforeAll(async () => {
  hub = await startHub();
  const uplink = await hub.addUplink();
  withCluster = { uplink, k3s: await startApiServer({ host: uplink.host }) };
  await hub.run();
});

const vars = (values: object) => ({ spec: { vars: values } });
const specWrites = (requests: ReturnType<Hub['writes']>) =>
  requests.filter(({ resource, subresource, code }) => resource === 'pxes' && !subresource && code === 200);

describe.concurrent('a site and its hub', { timeout: 400_000 }, () => {
  test('edits from three places reach the other two once, and across a cut within 30 s', async () => {
    const { uplink, k3s } = withCluster;
    const cluster = { kubeconfig: await k3s.kubeconfigFor('agent', ['system:masters']) };
    const site = await startSite(hub, 'three', { uplink, config: { cluster } });
    const [atHub, atK3s, user] = [site.atHub, namespaceAt(k3s, uplink.host, 'pxelet'), await site.user()];
    const everywhere = async (values: object) => {
      for (const place of [atHub, atK3s])
        await eventually(async () => expect((await place.pxe()).spec.vars).toEqual(values));
      expect((await site.spec()).vars).toEqual(values);
    };
    const generations = async () => [
      (await atHub.pxe()).metadata.generation,
      (await atK3s.pxe()).metadata.generation,
    ];

    await eventually(() => atK3s.pxe());
    await atHub.patch(vars({ hub: '1' }));
    await everywhere({ hub: '1' });
    await atK3s.patch(vars({ k3s: '1' }));
    await everywhere({ hub: '1', k3s: '1' });
    await site.apply(workers({ vars: { hub: '1', k3s: '1', cli: '1' } }));
    await everywhere({ hub: '1', k3s: '1', cli: '1' });
    expect(await generations()).toEqual([4, 4]);
    expect(JSON.parse(await site.cli(['history', 'workers', '-o', 'json'])).items).toHaveLength(4);

    const mend = await site.isolate();
    const writesBefore = specWrites(hub.writes(user)).length;
    for (const cli of ['2', '3', '4']) await site.apply(workers({ vars: { hub: '1', k3s: '1', cli } }));
    await eventually(async () => (await atK3s.pxe()).spec.vars.cli === '4');
    await atK3s.patch(vars({ k3s: '2' }));
    await atHub.patch(vars({ hub: '2' }));
    await eventually(async () => (await site.spec()).vars.k3s === '2');

    await mend();
    const mendedAt = performance.now();
    const merged = { hub: '2', k3s: '2', cli: '4' };
    for (const place of [atHub, atK3s])
      await eventually(async () => expect((await place.pxe()).spec.vars).toEqual(merged));
    expect(performance.now() - mendedAt).toBeLessThan(30_000);
    await everywhere(merged);
    await eventually(async () => (await atHub.pxe()).status.observedGeneration === 6);
    // Only the latest state went up: one write for the spec, and one to disown it.
    expect(specWrites(hub.writes(user))).toHaveLength(writesBefore + 2);
  });

  test('a conflict shows both values on both sides, and either side resolves it', async () => {
    const site = await startSite(hub, 'conflict', { spec: { vars: { a: 'old', b: 'old', c: 'old' } } });
    const mend = await site.isolate();
    await site.apply(workers({ vars: { a: 'site', b: 'site', c: 'site' } }));
    await site.atHub.patch(vars({ a: 'hub', b: 'hub', c: 'hub', d: 'hub' }));
    await mend();

    const conflicts = ['a', 'b', 'c'].map((key) => ({
      field: `spec.vars.${key}`,
      siteValue: '"site"',
      peerValue: '"hub"',
    }));
    await eventually(async () => expect((await site.atHub.pxe()).status.conflicts).toMatchObject(conflicts));
    expect(conditionOf(await site.atHub.pxe(), 'Synced')).toMatchObject({
      status: 'False',
      reason: 'Conflict',
    });
    expect(await site.get('conflicts')).toMatchObject(conflicts);
    expect((await site.spec()).vars).toEqual({ a: 'site', b: 'site', c: 'site', d: 'hub' });
    await eventually(async () =>
      expect(await hub.cli('status')).toMatch(/workers +conflict +Conflict +.*spec.vars.a/),
    );

    await site.atHub.patch({ metadata: { annotations: { 'pxelet.dev/resolve': 'spec.vars.a' } } });
    await site.atHub.patch(vars({ b: 'site' }));
    await site.cli(['resolve', 'workers', '--take', 'site', '--field', 'spec.vars.c']);
    await eventually(async () => conditionOf(await site.atHub.pxe(), 'Synced')?.status === 'True');
    const resolved = { a: 'hub', b: 'site', c: 'site', d: 'hub' };
    await eventually(async () => expect((await site.atHub.pxe()).spec.vars).toEqual(resolved));
    expect((await site.spec()).vars).toEqual(resolved);
  });

  test('at rest, a site sends nothing but its heartbeat', async () => {
    const site = await startSite(hub, 'quiet', { config: { cluster: { resync: '*/10 * * * * *' } } });
    const user = await site.user();
    const beats = () =>
      hub.writes(user).filter(({ resource, verb }) => resource === 'leases' && verb === 'patch');
    await eventually(() => hub.writes(user).some(({ subresource }) => subresource === 'status'));
    await eventually(() => hub.writes(user).some(({ resource }) => resource === 'pxeoperationlogs'));
    const [requests, beaten] = [hub.requests(user).length, beats().length];
    await eventually(() => beats().length > beaten);
    const since = hub.requests(user).slice(requests);
    expect(since.filter(({ verb }) => verb !== 'watch')).toMatchObject([
      { verb: 'patch', resource: 'leases' },
    ]);
    expect(site.logged('connected')).toBe(1);
  });

  test('from the hub alone: adopt a machine, see why it does not boot, and reinstall it', async () => {
    const lan = await siteWithLan(hub);
    const site = await startSite(hub, 'remote', { ...lan.options, spec: { ...INSTALLER, machines: [] } });
    const { atHub } = site;
    const discovered = `discovered-${MAC.replaceAll(':', '')}`;
    const firmware = lan.askToBoot();
    const { spec } = await eventually(() => atHub.machine(discovered));
    await firmware.stop();

    await atHub.patch({ spec: { machines: [{ name: 'node-1', macs: spec.macs }] } });
    await eventually(async () => expect(await atHub.names('pxemachines')).toEqual(['node-1']));
    await lan.askToBoot().exited;
    await eventually(async () => expect((await atHub.machine()).status.stall).toContain('never followed up'));
    await eventually(async () => expect(await hub.cli('status')).toMatch(/remote +Failing +node-1 stalled/));

    await lan.install(site);
    await eventually(async () => (await atHub.machine()).status.phase === 'Installed');
    expect(await lan.bootScript(site)).not.toMatch(/^kernel /m);
    await atHub.patch({ spec: { machines: [{ name: 'node-1', macs: spec.macs, reinstall: 1 }] } });
    await eventually(async () => expect(await lan.bootScript(site)).toMatch(/^kernel /m));
  });

  test("a box's hardware, its disks in doubt and its installer's failure show at the hub", async () => {
    const { options, fetch, askToBoot } = await siteWithLan(hub);
    const networks = [{ ...options.config.networks[0], unknown: 'inspect' }];
    const config = { networks, installerDir: standInInstaller() };
    const site = await startSite(hub, 'images', { ...options, config, spec: { machines: [] } });
    const { atHub } = site;
    const disks = ['sda', 'sdb'].flatMap((name) =>
      [`serial=${name}`, 'sectors=999999', 'sectorSize=512', 'stamp='].map((line) => `disk.${name}.${line}`),
    );
    const [id, body] = [
      MAC.replaceAll(':', ''),
      ['protocol=1', 'vendor=LENOVO', ...disks, 'end=1'].join('\n'),
    ];
    const post = (path, text) =>
      fetch('-k', '--data-binary', text, `https://192.0.2.2:${site.httpPort}/${path}`);
    const report = () => post(`${id}/installer/hardware`, body);
    const firmware = askToBoot();
    await eventually(async () => expect(await report()).toContain('waiting to be adopted'));
    await firmware.stop();
    await eventually(async () =>
      expect((await atHub.machine(`discovered-${id}`)).status.hardware.vendor).toBe('LENOVO'),
    );

    await smallImage(join(site.assetDir, 'disk.img'));
    const image = { source: { path: 'disk.img' }, files: { '/etc/motd': { content: 'hello' } } };
    await atHub.patch({ spec: { boot: null, image, machines: [{ name: 'node-1', macs: [MAC] }] } });
    await eventually(async () => expect(await report()).toContain('2 disks could be meant'));
    await eventually(async () => expect((await atHub.machine()).status.waiting).toMatch(/sda.*sdb/));
    await atHub.patch({ spec: { image: { disk: { serial: 'sdb' } } } });
    const job = await eventually(async () => /^job\t(\S+)\tsdb$/m.exec(await report())![1]);
    await post(`${job}/failed`, 'erasing /dev/sdb\nI/O error');
    await eventually(async () =>
      expect((await atHub.machine()).status).toMatchObject({
        hardware: { vendor: 'LENOVO' },
        install: { reason: 'the installer failed while erasing /dev/sdb: I/O error' },
      }),
    );
  });

  test('an empty store recovers from the hub and reinstalls nothing, and the hub has seen no secret', async () => {
    const lan = await siteWithLan(hub);
    const old = await createSite(hub, 'lost', lan.options);
    const secret = {
      apiVersion: 'v1',
      kind: 'Secret',
      metadata: { name: 'site' },
      stringData: { password: 'hunter2-x' },
    };
    const machines = [
      { name: 'node-1', macs: [MAC], reinstall: 3 },
      { name: 'node-2', macs: ['52:54:00:00:00:02'] },
    ];
    const pxe = workers({
      ...INSTALLER,
      machines,
      secrets: ['site'],
      files: { key: '{{ secrets.site.password }}' },
    });
    await old.start();
    await old.apply(secret, pxe);
    const token = /done=http:\/\/[^/]+\/\S*?([\w-]{20,})/.exec(await eventually(() => lan.install(old)))![1];
    await eventually(async () => (await old.atHub.machine()).status.phase === 'Installed');
    const { install } = (await old.atHub.machine()).status;

    const all = await hub.kubectl([
      'get',
      'pxes,pxemachines,secrets,configmaps,leases,events,csr',
      '-n',
      'lost',
      '-o',
      'json',
    ]);
    expect(all).toContain('"kind": "PXEMachine"');
    for (const text of ['"kind": "Secret"', 'hunter2-x', btoa('hunter2-x'), token, 'PRIVATE KEY'])
      expect(all).not.toContain(text);

    await old.kill();
    rmSync(old.stateDir, { recursive: true });
    const site = await createSite(hub, 'lost', lan.options);
    await site.start();
    await site.apply(secret);
    const phases = async () =>
      (await site.get('machines')).map(({ status }: { status: { phase: string } }) => status.phase);
    await eventually(async () => expect(await phases()).toEqual(['Installed', 'Pending']));
    expect(await site.spec()).toEqual(pxe.spec);
    // A machine shows its phase before its PXE is planned, and gets no script until then.
    expect(await eventually(() => lan.bootScript(site))).not.toMatch(/^kernel /m);
    await eventually(() => site.logged('connected') > 0);
    expect((await site.atHub.machine()).status.install).toEqual(install);
  });
});
