/**
 * A site with a real API server and controller manager, and stand-ins for its machines. Each has a Redfish BMC,
 * boots over real HTTP, and registers its Node as a kubelet would, if its join token is taken.
 */
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { connect } from '../../agent/kube/client.ts';
import { ignoring } from '../../agent/kube/errors.ts';
import { clusterAdapter } from '../../agent/peers/cluster/adapter.ts';
import { runPeer } from '../../agent/peers/peer.ts';
import { loginSecret } from '../lab/bmc.ts';
import { defer } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { agentKubeconfig, type RoleName } from '../lab/rbac.ts';
import { startRedfish } from '../lab/redfish.ts';
import type { Server } from '../peers/sync/peers.ts';
import { post, powerOn } from '../site/firmware.ts';
import { BOOT, macOf, pxe, startSite, type TestSite } from '../site/lone-agent.ts';

export const MINUTE = 60_000;
export const imageOf = (kernel: string) => ({
  ...BOOT,
  kernel: { path: kernel },
  args: [...BOOT.args, 'token={{ k3s.token }}'],
});

const HOST = { name: 'edge', machineId: 'f'.repeat(32) };
const NODE = { apiVersion: 'v1', kind: 'Node' };
const ROLES: RoleName[] = ['agent', 'join', 'crds', 'drain'];

export type ClusterSite = Awaited<ReturnType<typeof startClusterSite>>;

/** The agent, with the rights that setup gives it. `k3s(false)` cuts its link. */
async function startConnectedSite(server: Server, namespace: string, roles = ROLES) {
  const kubeconfig = await agentKubeconfig(server.api, namespace, roles);
  let link = new AbortController();
  const site = await startSite({ cluster: { kubeconfig, namespace } }, async (core, power) => {
    const adapter = clusterAdapter(core, HOST, power.useCluster);
    const connect = async (signal: AbortSignal) => adapter.connect(AbortSignal.any([signal, link.signal]));
    const peer = runPeer(core, { ...adapter, connect, backoff: { firstMs: 100, maxMs: 500 } }, HOST);
    const ticks = setInterval(() => core.signal.aborted || core.machines.tick(), 100);
    await Promise.all([peer, power.run].map((service) => service(core.signal, () => {})));
    clearInterval(ticks);
  });
  const connected = (wanted = true) =>
    eventually(() => (site.site().peers.get('cluster')!.link === 'connected') === wanted);
  await connected();
  return Object.assign(site, {
    connected,
    k3s(up: boolean) {
      if (up) link = new AbortController();
      else link.abort();
      return connected(up);
    },
  });
}

/** Writes a Node's status, unless the Node is gone. With a `bootID` it is Ready. */
async function reportNode({ admin }: Server, name: string, bootID?: string) {
  const ready = {
    type: 'Ready',
    status: bootID ? 'True' : 'False',
    lastHeartbeatTime: new Date().toISOString(),
  };
  const status = { conditions: [ready], nodeInfo: { bootID } };
  await admin.mergePatch({ ...NODE, name }, { status }, 'status').catch(ignoring(404));
}

async function createBox(server: Server, site: TestSite, name: string, mac: string) {
  let [on, token, work] = [false, '', Promise.resolve()];
  const queue = (task: () => Promise<unknown>) => (work = work.then(async () => void (await task())));
  const goDown = () => reportNode(server, name, (box.bootId = undefined));

  async function netboot() {
    // The agent may be down. Firmware would try again too.
    const {
      booted,
      text,
      done: url,
    } = (await eventually(async () => {
      const result = await powerOn(site, mac);
      return result.text !== undefined && (result.files.length === 0 || result.booted !== 'disk') && result;
    })) as Awaited<ReturnType<typeof powerOn>>;
    if (booted !== 'disk') {
      box.installs.push(booted);
      token = /token=K10\w+::(\S+)/.exec(text!)![1];
      await eventually(async () => (await post(url)) < 300);
    }
  }

  async function boot() {
    await (box.failingBoot ?? netboot)();
    if (box.broken.includes(box.installs.at(-1)!)) return;
    await eventually(
      async () =>
        !site
          .site()
          .store.removals.all()
          .some((node) => node.name === name),
    );
    if (!(await box.node())) {
      await box.showToken();
      await server.admin.create({ ...NODE, metadata: { name } });
    }
    await reportNode(server, name, (box.bootId = randomUUID()));
  }

  const box = {
    name,
    mac,
    bootId: undefined as string | undefined,
    starts: 0,
    installs: [] as string[],
    /** The images with which it never gets a Node. */
    broken: [] as string[],
    /** Runs in the place of its network boot. */
    failingBoot: undefined as (() => Promise<unknown>) | undefined,
    /** Called when it loses power. */
    onDown: async () => {},
    node: () => server.admin.get({ ...NODE, name }),
    idle: () => work,
    isOn: () => on,
    turn(to: boolean) {
      on = to;
      if (to) box.starts++;
      void queue(to ? boot : () => box.onDown().then(goDown));
    },
    /** It is queued, so that no heartbeat that is on its way arrives later. */
    hang: () => queue(goDown),
    async showToken() {
      const done = new AbortController();
      const client = await connect(server.api.kubeconfigForToken(token), done.signal);
      await eventually(() => client.request('GET', '/api'));
      done.abort();
    },
  };
  const heartbeat = setInterval(
    () => void queue(async () => box.bootId && reportNode(server, name, box.bootId).catch(() => {})),
    10_000,
  );
  // A boot that outlasts its test must end before the agent and the API server do.
  defer(() => (clearInterval(heartbeat), work));
  return Object.assign(box, { bmc: await startRedfish(box) });
}

/** Its machines are installed with the image `kernel`, and Ready. They were switched on by the agent. */
export async function startClusterSite(server: Server, namespace: string, count: number, roles?: RoleName[]) {
  const site = await startConnectedSite(server, namespace, roles);
  const boxes = await Promise.all(
    Array.from({ length: count }, (_, n) => createBox(server, site, `${namespace}-${n + 1}`, macOf(n + 1))),
  );
  const machines = boxes.map(({ name, mac, bmc }) => ({ name, macs: [mac], power: bmc.power }));
  const spec = {
    boot: imageOf('kernel'),
    k3s: { server: server.api.url },
    install: { restart: true },
    machines,
  };
  const health = (name: string) => site.status(name).conditions![1];

  /** No machine is in a restart, and each is Ready and takes pods. */
  const settled = () =>
    eventually(async () => {
      for (const box of boxes) {
        const { phase, restart } = site.status(box.name);
        expect({ phase, restart, health: health(box.name).reason }).toEqual({
          phase: 'Ready',
          health: 'NodeReady',
        });
        expect((await box.node())?.spec).not.toHaveProperty('unschedulable');
        expect(box.isOn()).toBe(true);
      }
    });
  await site.apply(loginSecret(), pxe(spec));
  await settled();

  return Object.assign(site, {
    boxes,
    health,
    settled,
    /** Changes fields of the PXE, and keeps its counters. */
    change: (fields: object) => site.apply(pxe({ ...site.ask().pxes()[0].spec, ...fields })),
    waits: (name: string, reason: string) =>
      eventually(() => expect(site.status(name).waiting).toContain(reason)),
    /** Moves the agent's clock, and gives it time to act on that. */
    async elapse(ms: number) {
      await sleep(500);
      site.pass(ms);
      await sleep(500);
    },
  });
}
