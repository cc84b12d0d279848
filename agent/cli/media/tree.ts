/** Lays out the files of a stick, as installer/stick.cfg and installer/stick.sh expect them. */
import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Config } from '../../api/config.ts';
import { AGENT_FIELD, archOf, type Plan } from '../../api/plan.ts';
import { EFI } from '../../api/platform.ts';
import { VERSION } from '../../api/version.ts';
import { toYaml } from '../../lib/input/documents.ts';
import { runTool } from './image.ts';

/** In the agent's state folder, on the stick and on the servers alike. */
export const HUB_KUBECONFIG = 'hub.kubeconfig';
const STATE_IN_BOX = '/run/stick/state';

function grubEnvironment(values: Record<string, string | number | undefined>): string {
  const lines = Object.entries(values).map(([name, value = '']) => `${name}=${value}\n`);
  return `# GRUB Environment Block\n${lines.join('')}`.padEnd(1024, '#');
}

/**
 * `tree` has the agent's state folder, as `state`. The stick runs the very agent and installer that the plan puts
 * on its servers. Gives the folder with the GRUB for a BIOS, if there is one.
 */
export async function layOutStick(
  tree: string,
  plan: Plan,
  { hub, cluster }: Config,
  signal: AbortSignal,
): Promise<string | undefined> {
  const arch = archOf(plan.spec);
  const read = (path: string): Buffer => readFileSync(join(tree, path));
  function write(path: string, content: string | Buffer): void {
    mkdirSync(dirname(join(tree, path)), { recursive: true });
    writeFileSync(join(tree, path), content);
  }

  // The box copies the rest of the state into its memory.
  renameSync(join(tree, 'state/assets/sha256'), join(tree, 'assets'));
  for (const folder of ['scratch', 'partial'])
    rmSync(join(tree, 'state/assets', folder), { recursive: true, force: true });

  const archive = `assets/${plan.assets[AGENT_FIELD]?.sha256}`;
  await runTool('tar', ['-xf', archive, 'pxelet', 'pxelet-installer'], tree, signal);
  const { version } = JSON.parse(read('pxelet/agent.json').toString()) as { version: string };
  // The box must be able to open the store.
  if (version !== VERSION)
    throw new Error(
      `PXE ${plan.name}: spec.agent.package is pxelet ${version}, and this is ${VERSION}: make the stick with ${version}`,
    );

  const installer = `pxelet-installer/${arch}`;
  const { suffix } = EFI[arch];
  write(`EFI/BOOT/BOOT${suffix.toUpperCase()}.EFI`, read(`${installer}/shim.efi`));
  write(`EFI/BOOT/grub${suffix}.efi`, read(`${installer}/grub.efi`));
  write('grub/grub.cfg', read(`${installer}/stick/grub.cfg`));
  write('kernel', read(`${installer}/kernel`));
  write('initrd', Buffer.concat([read(`${installer}/initrd`), read(`${installer}/stick/initrd`)]));
  write(
    'stickenv',
    grubEnvironment({ state: 'new', made: Math.floor(Date.now() / 1000), vlan: plan.spec.network?.vlan }),
  );
  const config = {
    stateDir: STATE_IN_BOX,
    installerDir: 'pxelet-installer',
    cluster: { namespace: cluster.namespace },
    hub: hub && { site: hub.site, kubeconfig: join(STATE_IN_BOX, HUB_KUBECONFIG) },
  };
  write('config.yaml', toYaml(config));
  return arch === 'amd64' ? join(tree, installer, 'stick') : undefined;
}
