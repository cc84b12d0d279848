import type { Asset, StoredFile } from '../api/asset.ts';
import type { Link } from '../api/link.ts';
import { messageOf } from '../lib/errors.ts';
import type { ActiveMachine } from '../site/machines/machine-index.ts';
import type { Ticket } from '../site/machines/tickets.ts';
import { GRUB_REDIRECT, grubDiskConfig } from '../site/render/grub.ts';
import { ipxeDiskScript } from '../site/render/ipxe.ts';
import { renderFile, renderScripts, type Subject } from '../site/render/machine.ts';
import { type BootPath, GRUB_CONFIG, hideTokens, IPXE_SCRIPT, parseBootPath } from '../site/render/paths.ts';
import { imageFiles, imageId, namedAssetField, redact, type Secrets } from '../site/render/plan.ts';
import { isIpxe, isOptionalFile, loadersOf } from './loaders.ts';
import type { BootFile, BootSite, FileBoot } from './port.ts';

type Under<T extends BootPath['under']> = Extract<BootPath, { under: T }>;

const unrecorded = (): void => undefined;

/** A whole image that left unrecorded could wipe a disk without spending an attempt. */
function withheld(): never {
  throw new Error('a probe does not get the end of an image');
}

/** Answers TFTP and HTTP. */
export function fileBoot(site: BootSite): FileBoot {
  const { machines } = site;
  const { timeline, stalls, deliveries } = machines;

  const subjectOf = ({ plan, machine, keys }: Ticket, link: Link): Subject => ({
    plan,
    machine,
    facts: machines.facts(keys, site.networks.factsOf(link)),
  });

  function stored(asset: Asset): StoredFile {
    const file = site.assets.file(asset);
    if (!file) throw new Error(`${asset.name} is no longer in the asset store`);
    return file;
  }

  function script(active: ActiveMachine, { file, probe }: Under<'mac'>, link: Link): BootFile | undefined {
    const { name, localBoot } = active.machine;
    const decision = machines.decide(active);
    const ticket = machines.ticketFor(active, decision);
    const toDisk =
      file === IPXE_SCRIPT
        ? ipxeDiskScript(localBoot)
        : grubDiskConfig(active.plan.spec.boot.arch, localBoot);
    const text = ticket ? renderScripts(subjectOf(ticket, link))[file] : toDisk;
    if (text === undefined) return undefined;

    const sent = (): void => {
      if (ticket) {
        deliveries.restart(ticket);
        stalls.expect(name, { after: 'script' });
        timeline.add(name, 'script', `fetched ${file}, which boots image ${imageId(ticket.plan.assets)}`);
      } else {
        stalls.clear(name);
        timeline.add(
          name,
          'disk',
          `was sent to its disk${decision.boot === 'disk' ? `: ${decision.reason}` : ''}`,
        );
      }
    };
    return { content: Buffer.from(text), beforeLastByte: probe ? unrecorded : sent };
  }

  function loader({ plan, machine }: ActiveMachine, { file, probe }: Under<'mac'>): BootFile | undefined {
    const asset = loadersOf(site, plan).get(file);
    const sent = (): void => {
      stalls.expect(machine.name, {
        after: 'loader',
        uefi: file.endsWith('.efi'),
        secureBootCapable: !isIpxe(file),
      });
      timeline.add(machine.name, 'loader', `fetched ${file}`);
    };
    return asset && { content: stored(asset), beforeLastByte: probe ? unrecorded : sent };
  }

  function imageFile(ticket: Ticket, [image, name]: string[], probe = false): BootFile | undefined {
    const file = imageFiles(ticket.plan.spec).find((candidate) => candidate.name === name);
    const asset = file && image === imageId(ticket.plan.assets) && ticket.plan.assets[file.field];
    if (!asset || deliveries.blockedReason(ticket)) return undefined;
    if (probe) return { content: stored(asset), beforeLastByte: withheld };
    stalls.clear(ticket.active.machine.name);
    return { content: stored(asset), beforeLastByte: () => deliveries.commit(ticket, file.name) };
  }

  function granted(ticket: Ticket, { area, rest }: Under<'token'>, link: Link): BootFile | undefined {
    const fetched = (what: string) => () =>
      timeline.add(ticket.active.machine.name, 'fetched', `fetched ${what}`);
    if (area === 'boot' && rest.length === 2) return imageFile(ticket, rest);
    if (area === 'files') {
      const text = renderFile(subjectOf(ticket, link), rest.join('/'));
      return text === undefined
        ? undefined
        : { content: Buffer.from(text), beforeLastByte: fetched(rest.join('/')) };
    }
    const [key = '', ...segments] = rest;
    const asset = area === 'assets' ? ticket.plan.assets[namedAssetField(key)] : undefined;
    if (!asset?.folder) {
      return asset?.name === segments.join('/')
        ? { content: stored(asset), beforeLastByte: fetched(asset.name) }
        : undefined;
    }
    // A mirror is fetched by the thousand files, and they make one step.
    const content = site.assets.file(asset, segments.join('/'));
    return content && { content, beforeLastByte: fetched(`from the folder ${key}`) };
  }

  /** Puts a missing or failing file on the machine's timeline. */
  function traced(machine: string, asked: string, open: () => BootFile | undefined): BootFile | undefined {
    const shown = JSON.stringify(hideTokens(asked).slice(0, 200));
    try {
      const file = open();
      if (!file && !isOptionalFile(asked))
        timeline.add(machine, 'missing', `asked for ${shown}, which is not served`);
      return file;
    } catch (error) {
      timeline.add(machine, 'refused', `${shown} cannot be served: ${messageOf(error)}`);
      throw error;
    }
  }

  return {
    open({ path, link }) {
      const asked = parseBootPath(path);
      if (asked.under === 'probed-image') {
        const ticket = machines.redeem(asked.name, asked.token);
        return ticket && imageFile(ticket, asked.rest, true);
      }
      if (asked.under === 'token') {
        const ticket = machines.redeem(asked.name, asked.token);
        return (
          ticket &&
          traced(ticket.active.machine.name, [asked.area, ...asked.rest].join('/'), () =>
            granted(ticket, asked, link),
          )
        );
      }
      const active = asked.under === 'mac' ? machines.index().byMac.get(asked.mac) : undefined;
      const isFixedConfig =
        asked.file.endsWith(`/${GRUB_CONFIG}`) || (asked.under === 'root' && asked.file === GRUB_CONFIG);
      if (isFixedConfig) return { content: Buffer.from(GRUB_REDIRECT), beforeLastByte: unrecorded };
      if (asked.under === 'root' || !active) return undefined;

      const isScript = asked.file === IPXE_SCRIPT || asked.file === GRUB_CONFIG;
      const open = (): BootFile | undefined =>
        isScript ? script(active, asked, link) : loader(active, asked);
      return asked.probe ? open() : traced(active.machine.name, asked.file, open);
    },

    report({ path }, body) {
      const asked = parseBootPath(path);
      if (asked.under !== 'token' || asked.rest.length || (asked.area !== 'done' && asked.area !== 'failed'))
        return false;
      const ticket = machines.redeem(asked.name, asked.token);
      if (!ticket) return false;
      const failure = describeFailure(body, ticket.plan.secrets);
      if (ticket.grant) machines.report(ticket.grant, asked.area, `the installer ${failure}`);
      else if (ticket.plan.spec.policy === 'Once') return false;
      else if (asked.area === 'done') timeline.add(asked.name, 'booted', 'reported that it is up');
      else timeline.add(asked.name, 'failed', failure);
      return true;
    },
  };
}

/** A Secret that the report quotes in some encoding slips past `redact`, so then it stays out of the headline. */
function describeFailure(body: string, secrets: Secrets): string {
  const text = hideTokens(redact(body, secrets))
    .replace(/[^\P{Cc}\n\t]/gu, '')
    .trim();
  if (!text) return 'reported a failure';
  return `reported a failure${Object.keys(secrets).length ? '; "pxelet describe machine" on site shows its text\n' : ': '}${text}`;
}
