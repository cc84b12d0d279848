/** How a machine reaches pxelet's own installer, and the installer the agent. site/installer/ decides what it does. */
import type { Asset } from '../api/asset.ts';
import type { Link } from '../api/link.ts';
import type { BootClient } from '../api/machine.ts';
import type { Arch } from '../api/platform.ts';
import type { Machine } from '../api/pxe.ts';
import type { Mac } from '../lib/mac.ts';
import { answerPartitions } from '../site/installer/answers.ts';
import { printable } from '../site/installer/report.ts';
import { formatSteps, isOwnStep } from '../site/installer/steps.ts';
import type { Ticket } from '../site/machines/tickets.ts';
import { hasSecrets, withPrivateQuote } from '../site/quotes.ts';
import { grubImageConfig } from '../site/render/grub.ts';
import { type Image, ipxeImageScript } from '../site/render/ipxe.ts';
import { GRUB_CONFIG, hideTokens, IPXE_SCRIPT, loaderPath } from '../site/render/paths.ts';
import { initrdField, PIECES_FIELD, type Plan, redact } from '../site/render/plan.ts';
import type { BootSite } from './contract.ts';
import type { BootSource } from './methods/method.ts';
import { nextFile } from './methods/methods.ts';

const FOLDER = 'installer';
export const HARDWARE_REPORT = `${FOLDER}/hardware`;

/** arm64 firmware names its console itself. */
const CONSOLES: Record<Arch, string[]> = { amd64: ['console=ttyS0,115200', 'console=tty0'], arm64: [] };
/** On a busy hypervisor, Linux takes a slow timer for a broken one. */
const ARGS = ['quiet', 'panic=10', 'no_timer_check', 'cryptomgr.notests', 'scsi_mod.scan=sync'];

export const installerSource = ({ assets }: BootSite, arch: Arch): BootSource => ({
  arch,
  assets: assets.installer(arch) ?? {},
});

export function installerAsset({ assets }: BootSource, file: string): Asset | undefined {
  if (file === `${FOLDER}/kernel`) return assets['boot.kernel'];
  return file === `${FOLDER}/initrd0` ? assets[initrdField(0)] : undefined;
}

/** The name of the file that a client should fetch next on its way to the installer. */
export function installerLoader(site: BootSite, client: BootClient): string | undefined {
  if (client.arch === 'other' || !site.assets.installer(client.arch)) return undefined;
  const source = installerSource(site, client.arch);
  // An iPXE that runs already needs no GRUB.
  return nextFile(client, client.stage === 'ipxe' ? { ...source, assets: {} } : source, site.assets);
}

/** The scripts that make each loader boot the installer, by file name. They hold no token. */
export function installerScripts(
  site: BootSite,
  mac: Mac,
  link: Link,
  arch: Arch,
  localBoot: Machine['localBoot'],
): Record<string, string> {
  const { host } = site.networks.factsOf(link);
  const folder = loaderPath(mac, FOLDER, false);
  const args = [...CONSOLES[arch], ...ARGS, `pxelet.url=http://${host}/${folder}`, `pxelet.mac=${mac}`];
  const image: Image = { host, folder, initrds: ['initrd0'], args };
  return {
    [IPXE_SCRIPT]: ipxeImageScript(image, localBoot),
    [GRUB_CONFIG]: grubImageConfig(image, arch, localBoot),
  };
}

/** A piece that the machine finds corrupt may have rotted on the agent's own disk. */
async function mendPiece({ assets, planner }: BootSite, plan: Plan, name: string | undefined): Promise<void> {
  const pieces = plan.assets[PIECES_FIELD];
  const file = name && pieces && assets.file(pieces, name);
  if (!file) return;
  // Planning makes it anew, or tells why it cannot.
  await assets.dropIfDamaged(file).catch(() => undefined);
  planner.request(plan.name);
}

/** What can be said of a failure without quoting the machine: the installer's own words, and the kernel's. */
const KNOWN_CAUSE =
  /the (image is corrupt|disk takes no writes) at \d{1,7} MiB|does not match its digest|(I\/O|Input\/output) error|No space left|Read-only file system/;

/** A POST under a running install's token. There is no `done`: only the disk's stamp can say that. */
export function takeInstallerReport(
  site: BootSite,
  ticket: Ticket,
  area: string,
  link: Link,
  body: string,
): string | boolean {
  const { grant, plan, active } = ticket;
  if (!grant) return false;
  if (area === 'partitions') {
    const steps = answerPartitions(site, ticket, link, body);
    return steps ? formatSteps(steps) : false;
  }
  // The first line is the step that it is at, and the rest of a failure is the end of its log.
  const [doing = '', ...log] = hideTokens(redact(body, plan.secrets))
    .trim()
    .split('\n', 21)
    .map((line) => printable(line, 200));
  const isPrivate = hasSecrets(plan);
  const step = !isPrivate || isOwnStep(doing, grant.target?.path) ? doing : 'at work';
  if (area === 'progress') site.machines.timeline.add(active.machine.name, 'installing', step);
  else if (area === 'failed') {
    const cause = log.at(-1) ?? 'it gave no cause';
    const failed = `the installer failed while ${step}`;
    const known = KNOWN_CAUSE.exec(cause)?.[0];
    const message = isPrivate
      ? withPrivateQuote(known ? `${failed}: ${known}` : failed, log.join('\n'))
      : [`${failed}: ${cause}`, ...log.slice(0, -1)].join('\n');
    site.machines.lifeCycle.report(grant, 'failed', message);
    void mendPiece(site, plan, /is corrupt at (\d+) MiB$/.exec(cause)?.[1]);
  }
  return area === 'progress' || area === 'failed';
}
