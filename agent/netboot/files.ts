import { basename } from 'node:path/posix';
import type { Link } from '../api/link.ts';
import { ARCHES } from '../api/platform.ts';
import { IN_PIECES } from '../assets/pieces.ts';
import { messageOf } from '../lib/errors.ts';
import type { Ipv4 } from '../lib/ipv4.ts';
import type { Mac } from '../lib/mac.ts';
import { type Adopt, isToInspect, subjectOf } from '../site/operations/answers.ts';
import type { ActiveMachine } from '../site/boxes/machine-index.ts';
import type { Ticket } from '../site/operations/tickets.ts';
import { seatOf } from '../site/boxes/identity.ts';
import { BIOS_DISK_FINDER, biosDiskFinder } from '../site/plan/render/bios-disk.ts';
import { renderScripts } from '../site/plan/render/machine.ts';
import { type BootPath, hideTokens, parseBootPath, RESTART_POLL } from '../site/plan/render/paths.ts';
import { archOf, imageId, type Plan, redact } from '../api/plan.ts';
import { hasSecrets, withPrivateQuote } from '../site/plan/quotes.ts';
import type { BootFile, BootSite, FileBoot, FileRequest } from './contract.ts';
import { installerAsset, installerScripts, installerSource } from './installer.ts';
import { jobOf } from './jobs.ts';
import type { BootMethod, BootSource } from './methods/method.ts';
import { BOOT_METHODS, firstAnswer } from './methods/methods.ts';
import { takeReports } from './reports.ts';
import { grantedFile, imageFile, k3sFile, stored } from './ticket-files.ts';
import { withIpxeOnVlans } from './uefi-vlan.ts';

type Under<T extends BootPath['under']> = Extract<BootPath, { under: T }>;

const LOADER_NAME = /\.(efi|k*pxe|0)$/;

const unrecorded = (): void => undefined;

/** Answers TFTP and HTTP. */
export function fileBoot(site: BootSite, hooks?: { adopt: Adopt }): FileBoot {
  const { machines } = site;
  const { timeline, stalls, deliveries, clients } = machines;

  /** What tells the disk that pxelet's installer last wrote from the box's other disks. */
  function installedAt(active: ActiveMachine): string | undefined {
    return active.plan.spec.image && seatOf(machines.view, active).box.system?.startedAt;
  }

  function diskFinder(active: ActiveMachine, file: string): BootFile | undefined {
    const time = file === BIOS_DISK_FINDER ? installedAt(active) : undefined;
    return time ? { content: biosDiskFinder(time), beforeLastByte: unrecorded } : undefined;
  }

  function script(active: ActiveMachine, mac: Mac, method: BootMethod, link: Link): BootFile | undefined {
    const { name, localBoot } = active.machine;
    const file = method.script;
    const decision = machines.decide(active);
    const ticket = machines.ticketFor(active, decision);
    const arch = archOf(active.plan.spec);
    const scriptsOf = (of: Ticket): Record<string, string> =>
      of.plan.spec.image
        ? installerScripts(site, mac, link, arch, localBoot, installedAt(active))
        : renderScripts(subjectOf(site, of, link), mac);
    const text = ticket ? scriptsOf(ticket)[file] : method.diskScript(arch, localBoot, installedAt(active));
    if (text === undefined) return undefined;

    const sent = (): void => {
      if (ticket) {
        deliveries.restart(ticket);
        stalls.expect(name, { after: 'script' });
        timeline.add(
          name,
          'script',
          `fetched ${file}, which boots ${ticket.plan.spec.image ? 'the installer for ' : ''}image ${imageId(ticket.plan.assets)}`,
        );
      } else {
        stalls.clear(name);
        timeline.add(
          name,
          'disk',
          `was sent to its disk${decision.boot === 'disk' ? `: ${decision.reason}` : ''}`,
        );
      }
    };
    return { content: Buffer.from(text), beforeLastByte: sent };
  }

  function sourceOf({ spec, assets }: Plan): BootSource {
    const arch = archOf(spec);
    return spec.image ? installerSource(site, arch) : { arch, assets };
  }

  /** The installer's kernel and initrd wipe nothing, so no attempt is spent on them. */
  function installerFile(
    { plan, machine }: ActiveMachine,
    file: string,
    probe: boolean,
  ): BootFile | undefined {
    const asset = plan.spec.image && installerAsset(sourceOf(plan), file);
    if (!asset) return undefined;
    if (!probe) stalls.clear(machine.name);
    const sent = (): void => {
      stalls.expect(machine.name, { after: 'installer' });
      timeline.add(machine.name, 'fetched', `fetched the installer's ${asset.name}`);
    };
    return { content: stored(site, asset), beforeLastByte: sent };
  }

  /** For a box that no PXE lists. */
  function inspectionFile(mac: Mac, file: string, link: Link): BootFile | undefined {
    const arch = ARCHES.find((one) => one === machines.discovery.get(mac)?.arch);
    if (!arch || !isToInspect(site, mac, link)) return undefined;
    const source = installerSource(site, arch);
    const asset =
      installerAsset(source, file) ?? firstAnswer((method) => method.loader(file, source, site.assets));
    const text =
      BOOT_METHODS.some(({ script }) => script === file) &&
      installerScripts(site, mac, link, arch, 'auto')[file];
    const content = text ? Buffer.from(text) : asset && stored(site, asset);
    return content && { content, beforeLastByte: unrecorded };
  }

  function loader({ plan, machine }: ActiveMachine, method: BootMethod, file: string): BootFile | undefined {
    const asset = method.loader(file, sourceOf(plan), site.assets);
    const sent = (): void => {
      stalls.expect(machine.name, {
        after: 'loader',
        uefi: file.endsWith('.efi'),
        secureBootCapable: method.secureBoot,
      });
      timeline.add(machine.name, 'loader', `fetched ${file}`);
    };
    return asset && { content: stored(site, asset), beforeLastByte: sent };
  }

  /** The installer's own files, and the pieces of a disk image. They hold no token, and a machine checks their digests. */
  function publicFile({ sha256, piece }: Under<'public'>): BootFile | undefined {
    const own = ARCHES.flatMap((arch) => Object.values(site.assets.installer(arch) ?? {}));
    const asset =
      piece === undefined ? own.find((one) => one.sha256 === sha256) : site.store.assets.get(sha256);
    const isPublic = asset && (piece === undefined || asset.name.endsWith(IN_PIECES));
    const content = isPublic ? site.assets.file(asset, piece) : undefined;
    return content && { content, beforeLastByte: unrecorded };
  }

  /** Puts a missing or failing file on the machine's timeline. A path may come from a template of the `plan`. */
  function traced(
    machine: string,
    asked: string,
    open: () => BootFile | undefined,
    plan?: Plan,
  ): BootFile | undefined {
    const shown = JSON.stringify(hideTokens(redact(asked, plan?.secrets ?? {})).slice(0, 200));
    const note = (kind: 'missing' | 'refused', text: string): void =>
      timeline.add(
        machine,
        kind,
        plan && hasSecrets(plan) ? withPrivateQuote('a request for a file has failed', text) : text,
      );
    try {
      const file = open();
      if (!file && !BOOT_METHODS.some(({ optionalFiles }) => optionalFiles?.test(asked)))
        note('missing', `asked for ${shown}, which is not served`);
      return file;
    } catch (error) {
      note('refused', `${shown} cannot be served: ${messageOf(error)}`);
      throw error;
    }
  }

  /** Some builds of shim ask for GRUB at the root. Scripts are not served there, since an IP address alone must not start a wipe. */
  function strayLoader(client: Ipv4, path: string): BootFile | undefined {
    const mac = LOADER_NAME.test(path) ? clients.macAt(client) : undefined;
    const active = mac && machines.index().byMac.get(mac);
    const open = (of: ActiveMachine) => () => firstAnswer((method) => loader(of, method, basename(path)));
    return active && traced(active.machine.name, path, open(active));
  }

  function underToken(asked: Under<'token'>, link: Link): BootFile | undefined {
    const ticket = machines.redeem(asked.name, asked.token);
    if (!ticket) return undefined;
    const { name } = ticket.active.machine;
    if (asked.area === 'done' || asked.area === 'failed') {
      const how = 'a report must be a POST, as by "curl -X POST" or "wget --post-data="';
      timeline.add(name, 'refused', `asked for urls.${asked.area} with GET: ${how}`);
      return undefined;
    }
    const shown = [asked.area, ...asked.rest.slice(asked.area === 'job' ? 1 : 0)].join('/');
    return traced(name, shown, () => grantedFile(site, ticket, asked, link), ticket.plan);
  }

  function underMac(asked: Under<'mac'>, { link, client }: FileRequest): BootFile | undefined {
    if (asked.file.startsWith(`${RESTART_POLL}/`)) {
      const answer = machines.services.answerOldUnit(asked.mac, asked.file);
      return answer === undefined ? undefined : { content: Buffer.from(answer), beforeLastByte: unrecorded };
    }
    const active = machines.index().byMac.get(asked.mac);
    if (!active) return asked.probe ? undefined : inspectionFile(asked.mac, asked.file, link);

    const open = (): BootFile | undefined =>
      installerFile(active, asked.file, asked.probe) ??
      diskFinder(active, asked.file) ??
      firstAnswer((method) =>
        asked.file === method.script
          ? script(active, asked.mac, method, link)
          : loader(active, method, asked.file),
      );
    if (!asked.probe) {
      clients.saw(asked.mac, client);
      return traced(active.machine.name, asked.file, open);
    }
    const file = open();
    return file && { ...file, beforeLastByte: unrecorded };
  }

  return withIpxeOnVlans(site, {
    keyFor: (name) => machines.agentKeys.named(name ?? '') ?? machines.agentKeys.current(),
    open(request) {
      const { path, link, client } = request;
      const asked = parseBootPath(path);
      const job = jobOf(site, asked, request);
      if (job) {
        const { ticket, area, rest } = job;
        const open = (): BootFile | undefined =>
          area === 'k3s' ? k3sFile(site, ticket, rest.join('/')) : undefined;
        return traced(ticket.active.machine.name, [area, ...rest].join('/'), open, ticket.plan);
      }
      if (asked.under === 'node') return undefined;
      if (asked.under === 'public') return publicFile(asked);
      if (asked.under === 'agent') {
        const address = Buffer.from(`${site.networks.factsOf(link).host}\n`);
        // A stick asks for any agent.
        const isAsked = asked.key === 'any' || machines.agentKeys.named(asked.key);
        return isAsked ? { content: address, beforeLastByte: unrecorded } : undefined;
      }
      if (asked.under === 'probed-image') {
        const ticket = machines.redeem(asked.name, asked.token);
        return ticket && imageFile(site, ticket, asked.rest, true);
      }
      if (asked.under === 'token') return underToken(asked, link);
      const { host } = site.networks.factsOf(link);
      const redirect = firstAnswer((method) => method.redirect?.(asked, host));
      if (redirect) return { content: Buffer.from(redirect), beforeLastByte: unrecorded };
      if (asked.under === 'root') return strayLoader(client, asked.file);
      return underMac(asked, request);
    },
    ...takeReports(site, hooks?.adopt),
  });
}
