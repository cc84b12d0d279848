/** Two real kubelets on the Debian-like image, under BIOS, are upgraded in place. */
import { appendFileSync, copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createAgent } from '../../lab/agent.ts';
import { startApiServer } from '../../lab/apiserver.ts';
import { eventually } from '../../lab/eventually.ts';
import { installerDir } from '../../lab/installer.ts';
import { AGENT_ADDRESS, createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { NODE_MEMORY_MIB, putK3s, readyNode } from '../../lab/nodes.ts';
import { BOOT_TIMEOUT_MS } from '../../lab/qemu.ts';
import { SSH_KEY } from '../../site/lone-agent.ts';
import { addImage, change, machineNamed, pxeOf, settled, slotBox, VOLUME } from '../boot/slot-site.ts';

const MACHINES = [1, 2].map((n) => ({ name: `till-${n}`, macs: [`52:54:00:00:21:1${n}`] }));

const volumeOn = (node: string) => ({
  apiVersion: 'v1',
  kind: 'PersistentVolume',
  metadata: { name: node },
  spec: {
    capacity: { storage: '1Gi' },
    accessModes: ['ReadWriteOnce'],
    local: { path: VOLUME },
    claimRef: { namespace: 'default', name: node },
    nodeAffinity: {
      required: {
        nodeSelectorTerms: [
          { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'In', values: [node] }] },
        ],
      },
    },
  },
});

test('one upgrade brings a new image, k3s and key, and a k3s that never starts falls back', async () => {
  const lan = await createLan();
  const agent = await createAgent({
    host: lan.site,
    config: { networks: [SERVER_NETWORK], installerDir: installerDir() },
  });
  const server = await startApiServer({ host: lan.site, address: AGENT_ADDRESS, port: 6443, nodes: true });
  await agent.cli(['setup', '--no-start', '--kubeconfig', server.kubeconfig]);
  await agent.start();
  const k3s = { server: server.url, ...(await putK3s(agent.assetDir)) };
  const apply = (name: string, binary: string, image = {}, install = {}) =>
    change(
      agent,
      pxeOf(
        name,
        { slotSize: '1200Mi', ...image },
        { k3s: { ...k3s, binary: { path: binary } }, machines: MACHINES, install },
      ),
    );
  for (const name of ['old', 'new']) await addImage(agent, 'cloud-node', name);
  await apply('old', 'k3s');

  const boxes = await Promise.all(
    MACHINES.map(({ macs: [mac] }) =>
      slotBox(lan, { firmware: 'bios', mac, memoryMiB: NODE_MEMORY_MIB }, 3 * 2 ** 30),
    ),
  );
  const nodes = () => Promise.all(MACHINES.map(({ name }) => readyNode(server, name)));
  const [first, before] = [await Promise.all(boxes.map((box) => box.started())), await nodes()];
  for (const { name } of MACHINES) {
    await server.kubectl(['create', '-f', '-'], JSON.stringify(volumeOn(name)));
    // The lab has no controller that binds volumes.
    await server.kubectl([
      'patch',
      'pv',
      name,
      '--subresource=status',
      '--type=merge',
      '-p',
      '{"status":{"phase":"Bound"}}',
    ]);
  }
  await eventually(async () => expect((await machineNamed(agent, 'till-2')).data).toHaveLength(1));

  const newK3s = join(agent.assetDir, 'k3s-2');
  copyFileSync(join(agent.assetDir, 'k3s'), newK3s);
  appendFileSync(newK3s, '# Another release.\n');
  const withKey = { sshKeys: [SSH_KEY] };
  await apply('new', 'k3s-2', withKey);
  expect(await agent.cli(['upgrade', 'nodes'])).toMatch(/till-1 .*keeps its data\n.*till-2 .*keeps its data/);

  // When the second goes down, the first is back, according to the API server.
  const goesDown = boxes.map((box, at) => box.sees(/it restarts to try/).then(() => at));
  const one = await Promise.race(goesDown);
  await Promise.all(goesDown);
  const { spec, status } = await server.get(`node/${MACHINES[one].name}`);
  expect(spec.unschedulable).toBeUndefined();
  expect(status.nodeInfo.bootID).not.toBe(before[one].status.nodeInfo.bootID);
  expect(status.conditions).toContainEqual(expect.objectContaining({ type: 'Ready', status: 'True' }));

  const second = await Promise.all(boxes.map((box) => box.started()));
  for (const [at, now] of second.entries()) {
    expect(now).toEqual({ ...first[at], image: 'new', keys: '1', srv: now.srv, k3s: now.k3s });
    expect(now.k3s).not.toBe(first[at].k3s);
    await settled(agent, MACHINES[at].name);
  }
  const identityOf = ({ metadata, status }) => [metadata.uid, status.nodeInfo.machineID];
  expect((await nodes()).map(identityOf)).toEqual(before.map(identityOf));

  writeFileSync(join(agent.assetDir, 'k3s-3'), '#!/bin/sh\necho "this k3s is broken"; exit 1\n');
  await apply('new', 'k3s-3', withKey, { joinTimeout: '3m' });
  await agent.cli(['upgrade', 'nodes']);
  const tried = await Promise.race(
    boxes.map((box, at) =>
      box.sees(/it goes back to its previous system/).then(
        () => at,
        () => -1,
      ),
    ),
  );
  expect(await boxes[tried].started()).toEqual(second[tried]);
  await eventually(
    async () =>
      expect(await machineNamed(agent, MACHINES[tried].name)).toMatchObject({
        halted: expect.stringContaining('was not in service within'),
        report: expect.stringContaining('this k3s is broken'),
      }),
    BOOT_TIMEOUT_MS,
  );
  expect((await nodes()).map(identityOf)).toEqual(before.map(identityOf));
  expect(boxes[1 - tried].console().match(/it restarts to try/g)?.length).toBeLessThan(
    boxes[tried].console().match(/it restarts to try/g)!.length,
  );
});
