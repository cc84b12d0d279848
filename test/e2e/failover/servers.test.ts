/**
 * Three servers, each with a real etcd member, a real API server and a built agent. They reach their hub only during a rollout.
 * The tests run in order on one site. An agent with no cluster installs the first server, and its state folder then moves there.
 */
import { cpSync, rmSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, test } from 'vitest';
import { agentGroup } from '../../../agent/api/rbac.ts';
import { packAgent } from '../../../agent/assets/agent-package.ts';
import { OPTION } from '../../../agent/netboot/dhcp/options.ts';
import { PXELET, startAgent } from '../../lab/agent.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually, PATIENCE_MS } from '../../lab/eventually.ts';
import { createK3sServers, type K3sServers } from '../../lab/k3s-servers.ts';
import { AGENT_ADDRESS, createLan, type Lan } from '../../lab/lan.ts';
import { enter } from '../../lab/network.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { agentUser, ALL_ROLES, grantRoles } from '../../lab/rbac.ts';
import { FOR_SLOTS, smallImage } from '../../lab/small-image.ts';
import type { Fields } from '../../netboot/dhcp/responder.ts';
import { standInInstaller } from '../../site/installer/box.ts';
import { NETWORKD } from '../../site/template-site.ts';
import {
  broadcast,
  createMember,
  followingFetch,
  lease,
  type Member,
  printLogs,
  SERVING,
  servingNow,
  settled,
} from './agents.ts';
import { type ScriptedNode, scriptedNode } from '../scripted-node.ts';

const NAMES = ['box-1', 'box-2', 'box-3'];
const ADDRESSES = ['192.0.2.11', '192.0.2.12', '192.0.2.13'];

const SITE = 'store-1';

let lan: Lan;
let hub: ApiServer;
let k3s: K3sServers;
const members: Member[] = [];
const boxes: ScriptedNode[] = [];
/** Each box that was told to go down, and whether its agent was active then. */
let downs: string[] = [];

async function cutPower(at: number): Promise<void> {
  boxes[at].switchOff();
  await Promise.all([members[at].kill(), k3s.servers[at].stop()]);
}

/** The box with this serial comes to be the server at this place. */
function plugIn(at: number, serial: number): ScriptedNode {
  const [server, member] = [k3s.servers[at], members[at]];
  const hardware = {
    mac: `52:54:00:00:03:0${serial}`,
    serial: `PC${serial}`,
    efi: true,
    fetch: followingFetch(),
  };
  const box = scriptedNode(hardware, {
    async down() {
      downs.push(`${member.name} as ${member.isActive() ? 'active' : 'standby'}`);
      await Promise.all([member.kill(), server.stop()]);
    },
    async wiping() {
      server.wipe();
      rmSync(member.stateDir, { recursive: true, force: true });
    },
    async up() {
      await server.host.ip('link set eth0 up');
      if (k3s.founders.length > 0) member.launch();
      await box.mayStartK3s();
      await server.start(box.k3sConfig(), { bootID: box.bootId, systemUUID: box.uuid });
    },
  });
  return (boxes[at] = box);
}

async function install(at: number, serial = at + 1): Promise<void> {
  const box = plugIn(at, serial);
  const firmware = { options: [[OPTION.vendorClass, Buffer.from('PXEClient:Arch:00007')]] } as Fields;
  await eventually(async () => (await broadcast('discover', box.mac, firmware)).length > 0);
  await box.boot();
  box.listen();
}

/** The spec of this round, with an image and an agent of its own. */
async function specOf(round: number, folders: string[]) {
  const [image, agent] = [`disk-${round}.img`, `agent-${round}.tar`];
  const dir = tempDir('files');
  const files = { ...FOR_SLOTS.files, [NETWORKD.slice(1)]: 'x', 'etc/round': `${round}` };
  await smallImage(join(dir, image), { ...FOR_SLOTS, files });
  writeFileSync(join(dir, 'k3s'), 'k3s');
  writeFileSync(join(dir, 'initrd'), `${round}`);
  await writeFile(join(dir, agent), packAgent([['pxelet-installer/amd64/initrd', join(dir, 'initrd')]]));
  for (const folder of folders) cpSync(dir, folder, { recursive: true });
  return {
    image: { source: { path: image } },
    k3s: { binary: { path: 'k3s' } },
    agent: { package: { path: agent } },
    network: { subnet: '192.0.2.0/24', router: '192.0.2.1' },
    // A box counts as dead after this time.
    repair: { after: '1m' },
    autoAdopt: {
      ...{ max: 3, servers: 3, name: 'box-{{ n }}', address: '192.0.2.1{{ n }}', replace: true },
      match: { serials: 'PC1,PC2,PC3,PC4' },
    },
  };
}

/** Resolves when the hub has seen every machine run the new image and agent. */
async function rollOut(round: number, count: number): Promise<void> {
  const template = await specOf(
    round,
    members.map(({ assetDir }) => assetDir),
  );
  const rollout = {
    ...{ apiVersion: 'pxelet.dev/v1alpha1', kind: 'PXERollout', metadata: { name: 'servers' } },
    spec: { sites: { matchLabels: { chain: 'north' } }, template, upgrade: true, soak: '1s' },
  };
  await lan.switch.ip('link set site up');
  await hub.kubectl(['apply', '-f', '-'], JSON.stringify(rollout));
  await eventually(() => downs.length >= count, 2 * count * PATIENCE_MS);
  await untilWell(count);
  await eventually(async () =>
    expect((await hub.get('pxerollout', 'servers')).status.phase).toBe('Complete'),
  );
  expect((await hub.get('pxe', 'servers', '-n', SITE)).spec).toMatchObject(template);
  await lan.switch.ip('link set site down');
}

const untilWell = (count: number) =>
  eventually(
    async () => {
      const machines = await members.find((member) => member.isActive())!.get('machines');
      expect(machines).toHaveLength(count);
      for (const { status } of machines) {
        expect([status.waiting, status.restart, status.order]).toEqual([undefined, undefined, undefined]);
        for (const type of ['Healthy', 'UpToDate'])
          expect(status.conditions).toContainEqual(expect.objectContaining({ type, status: 'True' }));
      }
    },
    2 * count * PATIENCE_MS,
  );

beforeAll(async () => {
  lan = await createLan();
  hub = await startApiServer({ host: lan.site, address: AGENT_ADDRESS });
  const atHub = (...args: string[]) => [...PXELET, 'hub', ...args, '--kubeconfig', hub.kubeconfig];
  await lan.site.run(atHub('enroll', SITE, '--label', 'chain=north'));
  lan.site.start(atHub('run'));
  const config = { hub: { kubeconfig: hub.kubeconfig, site: SITE } };
  enter(lan.switch);
  k3s = await createK3sServers(lan, ADDRESSES);
  for (const [at, server] of k3s.servers.entries())
    members.push(
      await createMember(
        NAMES[at],
        server,
        await server.kubeconfigFor(agentUser(), [agentGroup('pxelet')]),
        config,
      ),
    );

  const first = await startAgent({
    host: lan.site,
    config: { ...SERVING, installerDir: standInInstaller() },
  });
  await first.apply(pxeNamed('servers', await specOf(0, [first.assetDir])));
  await first.serving();
  await install(0);
  await first.stop();
  cpSync(first.stateDir, members[0].stateDir, {
    recursive: true,
    filter: (path) => !path.endsWith('socket'),
  });
  await members[0].start();
  await grantRoles(k3s.servers[0], 'pxelet', ALL_ROLES);
  await untilWell(1);
});

afterEach(({ task }) => {
  if (task.result?.state === 'fail') printLogs(members);
  downs = [];
  expect(k3s.founders).toEqual(['box-1']);
});

test('in a rollout, a site of one box goes through its trial alone, and its agent commits it afterwards', async () => {
  await rollOut(1, 1);
  expect([downs, boxes[0].wipes]).toEqual([['box-1 as active'], ['sda']]);
  k3s.quorumLosses.length = 0;
});

test('two blank boxes become servers whose agents stand by', async () => {
  for (const at of [1, 2]) await install(at);
  await untilWell(3);
  expect((await settled(members))[0]).toBe(members[0]);
  expect(await k3s.voters()).toEqual(NAMES);
});

test("the active agent's box dies, a standby serves, and a blank box takes the dead one's place", async () => {
  await cutPower(0);
  const server = await eventually(async () => (await servingNow())[0] ?? false);
  expect(ADDRESSES.slice(1)).toContain(server);
  await install(0, 4);
  await untilWell(3);
  await settled(members);
  expect([await k3s.voters(), k3s.quorumLosses]).toEqual([NAMES, []]);
  expect(boxes.map(({ wipes }) => wipes)).toEqual([['sda'], ['sda'], ['sda']]);
});

test('a rollout takes all three in turn, and the active agent hands over before its box restarts', async () => {
  await rollOut(2, 3);
  expect(downs.toSorted()).toEqual(NAMES.map((name) => `${name} as standby`));
  expect(k3s.quorumLosses).toEqual([]);
});

test('all three lose power, and return one by one', async () => {
  const order = (await settled(members)).map((member) => members.indexOf(member)).reverse();
  const leased = await lease('02:00:00:00:01:01');
  for (const box of boxes) box.switchOff();
  await Promise.all(members.map((member) => member.kill()));
  await Promise.all(k3s.servers.map((server) => server.stop()));

  const booting = [boxes[order[0]].boot()];
  const other = await lease('02:00:00:00:01:02', leased.address);
  expect(other.server).toBe(ADDRESSES[order[0]]);
  expect(other.address).not.toBe(leased.address);
  await Promise.all([...booting, ...order.slice(1).map((at) => boxes[at].boot())]);
  await untilWell(3);
  await settled(members);
  expect((await lease('02:00:00:00:01:02')).address).toBe(other.address);
  expect([downs, boxes.map(({ wipes }) => wipes.length)]).toEqual([[], [1, 1, 1]]);
});
