/** A site whose guests become real Nodes. */
import { createAgent } from '../lab/agent.ts';
import { startApiServer } from '../lab/apiserver.ts';
import { buildImages, installKubernetes } from '../lab/install.ts';
import { installerDir } from '../lab/installer.ts';
import { AGENT_ADDRESS, createLan, SERVER_NETWORK } from '../lab/lan.ts';
import { putK3s } from '../lab/nodes.ts';
import { pxeNamed } from '../lab/objects.ts';
import { CLUSTER_PACKAGES, DEMO_PACKAGES } from '../lab/tools.ts';

export const NODE_PARTS = {
  packages: { ...DEMO_PACKAGES, ...CLUSTER_PACKAGES },
  async install() {
    await installKubernetes();
    await buildImages(['node']);
    installerDir();
  },
};

export async function startNodeSite() {
  const lan = await createLan();
  const server = await startApiServer({ host: lan.site, address: AGENT_ADDRESS, nodes: true });
  const config = { networks: [SERVER_NETWORK], installerDir: installerDir() };
  const agent = await createAgent({ host: lan.site, config });
  await agent.cli(['setup', '--no-start', '--kubeconfig', server.kubeconfig]);
  await agent.start();
  const k3s = { server: server.url, ...(await putK3s(agent.assetDir)) };
  async function apply(image: object, machines: object[]): Promise<void> {
    const pxe = pxeNamed('bench', { image, k3s, machines });
    await agent.cli(['apply', '--wait', '-f', '-'], JSON.stringify(pxe));
  }
  return { lan, server, agent, apply };
}
