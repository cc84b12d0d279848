/** A hub on loopback, with sites whose agents run in the test's own process and have no cluster. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { leaseRef } from '../../agent/api/lease.ts';
import { installHub } from '../../agent/hub/enroll.ts';
import { controllerRbac } from '../../agent/hub/rbac.ts';
import { fileBoot } from '../../agent/netboot/files.ts';
import { commitEdits } from '../../agent/site/commands/edits.ts';
import { PXELET } from '../lab/agent.ts';
import { defer } from '../lab/cleanup.ts';
import { local } from '../lab/process.ts';
import { createPeer, startServer } from '../peers/sync/peers.ts';
import { createTestSite, netboot } from '../peers/sync/synced-site.ts';
import { soon } from './fleet.ts';

export type LocalHub = Awaited<ReturnType<typeof startLocalHub>>;
export type LocalSite = Awaited<ReturnType<LocalHub['addSite']>>;

export const bootOf = (image: string) => ({ kernel: { path: image } });
export const macOf = (n: number) => `52:54:00:00:00:0${n}`;
const LINK = { address: '192.0.2.1', subnet: { prefix: 24 }, network: { dns: [] } };

export async function startLocalHub() {
  const server = await startServer();
  const { api, admin } = server;
  await installHub(admin);
  for (const object of controllerRbac()) await admin.apply(object);
  const env = { KUBECONFIG: api.kubeconfig };

  /** Its PXE has the machine node-1, which is installed from the image v1. */
  async function addSite(pxe: string, labels: Record<string, string> = {}, more = {}) {
    const peer = await createPeer(server);
    const name = peer.namespace;
    await admin.mergePatch({ apiVersion: 'v1', kind: 'Namespace', name }, { metadata: { labels } });
    const agent = createTestSite({ hub: peer });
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
    await commitEdits(agent.site, [{ name: pxe, spec }]);
    const stored = () => agent.site.store.pxes.get(pxe)!.spec;
    /** The image of each install, in order. */
    const wipes: string[] = [];

    /** The box boots from the network once. With `failure`, its installer reports that. */
    function boot(n = 1, failure?: string) {
      const image = agent.site.store.plans.current().get(pxe)!.plan.spec.boot!.kernel as { path: string };
      const files = fileBoot(agent.site);
      const request = (path: string) =>
        ({ path, protocol: 'http', client: LINK.address, link: LINK }) as never;
      if (!failure) return netboot(agent, macOf(n).replaceAll(':', '')) && wipes.push(image.path) > 0;
      const script = String(files.open(request(`${macOf(n).replaceAll(':', '')}/boot.ipxe`))?.content);
      const [, kernel, base] = /^kernel http:\/\/[^/]+\/((\S+)\/boot\/\S+)/m.exec(script) ?? [];
      if (!kernel) return false;
      files.open(request(kernel))!.beforeLastByte!();
      files.report(request(`${base}/failed`), failure);
      return wipes.push(image.path) > 0;
    }
    await soon(() => boot());
    await agent.settle();
    return {
      ...{ name, agent, peer, stored, wipes, boot },
      /** The images of all revisions that it has ever had. */
      images: () => [...new Set(agent.site.store.pxes.history(pxe).map(({ spec }) => spec.boot.kernel.path))],
      /** After a cut, spares the test the three minutes until the hub takes the site for silent. */
      expire: () => admin.mergePatch(leaseRef(name), { spec: { leaseDurationSeconds: 1 } }),
    };
  }

  return {
    ...server,
    addSite,
    /** With no more than the shipped role. */
    controllerKubeconfig: await api.kubeconfigForServiceAccount('kube-system', 'pxelet-hub'),
    cli: (args: string[], stdin?: object | string) =>
      local.attempt([...PXELET, ...args], {
        env,
        stdin: typeof stdin === 'object' ? JSON.stringify(stdin) : stdin,
      }),
  };
}
