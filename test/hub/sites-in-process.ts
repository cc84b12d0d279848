/**
 * A hub, with sites whose agents run in the test's own process. That process moves into a network namespace, where
 * each site reaches the hub at an address of its own, so that nftables can cut one site's link.
 */
import { setMaxListeners } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { userOf } from '../../agent/api/enrolment.ts';
import { leaseRef } from '../../agent/api/lease.ts';
import { ROLLOUTS } from '../../agent/api/rollout.ts';
import { enrollSite, installHub } from '../../agent/hub/enroll.ts';
import { commandToBind, controllerRbac, SECRET_ROLES } from '../../agent/hub/rbac.ts';
import { followReports } from '../../agent/hub/live-reports.ts';
import { runRollouts } from '../../agent/hub/rollout/controller.ts';
import { connect } from '../../agent/kube/client.ts';
import { createSession } from '../../agent/kube/session.ts';
import { fileBoot } from '../../agent/netboot/files.ts';
import { commitEdits } from '../../agent/site/edits/edits.ts';
import { PXELET } from '../lab/agent.ts';
import { defer } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { createNamespace, drop, enter } from '../lab/network.ts';
import { local } from '../lab/process.ts';
import { createPeer, startServer } from '../peers/sync/peers.ts';
import { createTestSite, netboot } from '../peers/sync/synced-site.ts';
import { fileWith } from './fleet.ts';

export type LocalHub = Awaited<ReturnType<typeof startLocalHub>>;
export type LocalSite = Awaited<ReturnType<LocalHub['addSite']>>;

/** Fields of the site's own PXE. With `machines: null` it has no PXE. */
type SiteSpec = { isBlind?: boolean; k3s?: object; machines?: object[] | null } & Record<string, unknown>;

export const bootOf = (image: string) => ({ kernel: { path: image } });
export const macOf = (n: number) => `52:54:00:00:00:0${n}`;
const LINK = { address: '192.0.2.1', subnet: { prefix: 24 }, network: { dns: [] } };

export async function startLocalHub() {
  const network = await createNamespace('fleet');
  enter(network);
  const server = await startServer({ flags: ['--bind-address=0.0.0.0'] });
  const { api, admin } = server;
  await installHub(admin);
  for (const object of controllerRbac()) await admin.apply(object);
  const env = { KUBECONFIG: api.kubeconfig };
  let links = 1;

  /** A client with the site's own rights. */
  async function enrol(name: string, labels: Record<string, string>) {
    const address = `127.0.0.${++links}`;
    const user = userOf(await enrollSite(admin, name, labels));
    const config = JSON.parse(readFileSync(await api.kubeconfigFor(user), 'utf8'));
    Object.assign(config.clusters[0].cluster, {
      server: `https://${address}:${api.port}`,
      'tls-server-name': 'hub.test',
    });
    const closing = new AbortController();
    defer(() => closing.abort());
    return {
      client: await connect(fileWith(JSON.stringify(config)), closing.signal),
      cut: () => drop(network, `ip daddr ${address}`, `ip saddr ${address}`),
    };
  }

  /** Its PXE's machines are installed from the image v1. With `k3s`, this server is its cluster too, unless `isBlind`. */
  async function addSite(
    pxe: string,
    labels: Record<string, string> = {},
    { isBlind, ...more }: SiteSpec = {},
  ) {
    const peer = await createPeer(server);
    const name = peer.namespace;
    const { client, cut } = await enrol(name, labels);
    const agent = createTestSite({
      hub: { ...peer, client },
      ...(more.k3s && !isBlind && { cluster: await createPeer(server) }),
    });
    defer(agent.stop);
    await agent.start();
    for (const image of ['v1', 'v2', 'bad'])
      writeFileSync(join(agent.site.config().assetDirs[0], image), image);
    const spec = {
      boot: bootOf('v1'),
      vars: { own: name },
      machines: [{ name: 'node-1', macs: [macOf(1)] }],
      ...more,
    };
    if (spec.machines) await commitEdits(agent.site, [{ name: pxe, spec }]);
    const stored = () => agent.site.store.pxes.get(pxe)!.spec;
    /** The image of each install, in order. */
    const wipes: string[] = [];

    /** The box boots from the network once. With `failure`, its installer reports that, and with `null` nothing. */
    function boot(n = 1, failure?: string | null) {
      const image = agent.site.store.plans.current().get(pxe)!.plan.spec.boot!.kernel as { path: string };
      const files = fileBoot(agent.site);
      const request = (path: string) =>
        ({ path, protocol: 'http', client: LINK.address, link: LINK }) as never;
      if (failure === undefined)
        return netboot(agent, macOf(n).replaceAll(':', '')) && wipes.push(image.path) > 0;
      const script = String(files.open(request(`${macOf(n).replaceAll(':', '')}/boot.ipxe`))?.content);
      const [, kernel, base] = /^kernel http:\/\/[^/]+\/((\S+)\/boot\/\S+)/m.exec(script) ?? [];
      if (!kernel) return false;
      files.open(request(kernel))!.beforeLastByte!();
      if (failure) files.report(request(`${base}/failed`), failure);
      return wipes.push(image.path) > 0;
    }
    for (const [index, machine] of (spec.machines ?? []).entries())
      if (!('installed' in machine)) await eventually(() => boot(index + 1));
    await agent.settle();
    return {
      ...{ name, agent, peer, stored, wipes, boot, cut },
      /** Whether its machines have a request for a wipe. */
      isAsked: () => agent.site.store.requests.all().length > 0,
      /** The images of all revisions that it has ever had. */
      images: () => [...new Set(agent.site.store.pxes.history(pxe).map(({ spec }) => spec.boot.kernel.path))],
      /** A cut of minutes: the agent has given its connections up, and the hub takes the site for silent. */
      async vanish() {
        const mend = await cut();
        await agent.start();
        await admin.mergePatch(leaseRef(name), { spec: { leaseDurationSeconds: 1 } });
        return mend;
      },
    };
  }

  /** With no more than the shipped role. */
  const controllerKubeconfig = await api.kubeconfigForServiceAccount('kube-system', 'pxelet-hub');
  const controllerClient = await connect(controllerKubeconfig, new AbortController().signal, {
    connectMs: 50_000,
    silenceMs: 50_000,
  });

  /** Carries out the rollouts in this process, until the test ends or the result is called. */
  function control(aheadMs = 0) {
    const log = { debug() {}, info() {}, warn: console.warn, error: console.error, child: () => log };
    const ending = new AbortController();
    setMaxListeners(0, ending.signal);
    const session = createSession(controllerClient, ending, { firstMs: 100, maxMs: 500 }, log);
    session.spawn(
      followReports(session, Date.now).then((reports) =>
        runRollouts(session, reports, () => Date.now() + aheadMs),
      ),
    );
    const stop = () => (ending.abort(), session.ended());
    onTestFinished(stop);
    return stop;
  }

  return {
    ...server,
    ...{ addSite, control, controllerKubeconfig, controllerClient },
    startCli: (args: string[]) => local.start([...PXELET, ...args], { env }),
    cli: (args: string[], stdin?: object | string, moreEnv = {}) =>
      local.attempt([...PXELET, ...args], {
        env: { ...env, ...moreEnv },
        stdin: typeof stdin === 'object' ? JSON.stringify(stdin) : stdin,
      }),
  };
}

export const CANARY = { sites: { matchLabels: { ring: 'canary' } } };

/** Matches an entry of a rollout's `notices`. */
export const notice = (site: string, state: string, text: string) => ({
  site,
  state,
  message: expect.stringContaining(text),
});

/** Sites for one test, and their rollout. The first site is the canary. `siteSpecs` are laid over the sites' PXEs, in order. */
export async function startFleet(
  hub: LocalHub,
  name: string,
  size: number,
  spec = {},
  ...siteSpecs: SiteSpec[]
) {
  const sites = await Promise.all(
    Array.from({ length: size }, (_, index) =>
      hub.addSite(name, { fleet: name, ring: index ? 'rest' : 'canary' }, siteSpecs[index]),
    ),
  );
  const read = async () => (await hub.admin.get({ ...ROLLOUTS, name }))!;
  const base = {
    sites: { matchLabels: { fleet: name } },
    upgrade: true,
    waves: [CANARY, { percent: 100 }],
    ...spec,
  };
  const roll = (image: string, more = {}, template = {}) =>
    hub.admin.apply({
      ...ROLLOUTS,
      metadata: { name },
      spec: { ...base, template: { boot: bootOf(image), ...template }, ...more },
    });
  onTestFinished(async () => {
    await Promise.all(sites.map(({ agent }) => agent.stop()));
    await hub.admin.delete({ ...ROLLOUTS, name });
  });
  /** Meanwhile every box of these sites boots again and again, and the image `bad` fails. */
  const until = (wanted: object, booting = sites) =>
    eventually(async () => {
      for (const { agent } of sites) agent.site.machines.tick();
      for (const site of booting) {
        const { boot, machines = [] } = site.stored();
        for (const index of machines.keys())
          site.boot(index + 1, boot.kernel.path === 'bad' ? 'no disk' : undefined);
      }
      const { metadata, status } = await read();
      expect(status).toMatchObject({ observedGeneration: metadata.generation, ...wanted });
    }, 300_000);
  return { sites, status: async () => (await read()).status, roll, until };
}

/** A Secret in `default`, which `hub run` may read. */
export async function putSecret({ admin, api }: LocalHub, hash: string, name = 'login') {
  const metadata = { namespace: 'default', name };
  const isFirst =
    (await admin.list({ apiVersion: 'v1', kind: 'Secret', namespace: 'default' })).items.length === 0;
  await admin.apply({ apiVersion: 'v1', kind: 'Secret', metadata, data: { hash: btoa(hash) } });
  if (isFirst) await api.kubectl(commandToBind(SECRET_ROLES.read, 'default').split(' ').slice(1));
}
