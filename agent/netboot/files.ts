import type { Asset, StoredFile } from '../api/asset.ts';
import { messageOf } from '../lib/errors.ts';
import type { Link } from '../api/link.ts';
import { GRUB_REDIRECT, grubDiskConfig } from '../site/render/grub.ts';
import { ipxeDiskScript } from '../site/render/ipxe.ts';
import { renderFile, renderScripts, type Subject } from '../site/render/machine.ts';
import { type BootPath, GRUB_CONFIG, hideTokens, IPXE_SCRIPT, parseBootPath } from '../site/render/paths.ts';
import { imageFiles, imageId, namedAssetField, redact, type Secrets } from '../site/render/plan.ts';
import type { BootContext } from '../site/machines/context.ts';
import { decide } from '../site/machines/decision.ts';
import { createDeliveries } from '../site/machines/deliveries.ts';
import { isIpxe, isOptionalFile, loadersOf } from './loaders.ts';
import { factsOf, type Pass, passFor, redeem } from '../site/machines/tickets.ts';
import type { BootFile, FileBoot } from './port.ts';
import type { Served } from '../site/machines/machine-index.ts';

type Under<T extends BootPath['under']> = Extract<BootPath, { under: T }>;

const unrecorded = (): void => undefined;

/** A whole image that left unrecorded could wipe a disk without spending an attempt. */
function withheld(): never {
  throw new Error('a probe does not get the end of an image');
}

/** Answers TFTP and HTTP. */
export function fileBoot(context: BootContext): FileBoot {
  const { timeline, stalls } = context;
  const deliveries = createDeliveries(context);

  const subjectOf = ({ plan, machine, keys }: Pass, link: Link): Subject => ({
    plan,
    machine,
    facts: factsOf(context, keys, context.networkFacts(link)),
  });

  function stored(asset: Asset): StoredFile {
    const file = context.file(asset);
    if (!file) throw new Error(`${asset.name} is no longer in the asset store`);
    return file;
  }

  function script(served: Served, { file, probe }: Under<'mac'>, link: Link): BootFile | undefined {
    const { name, localBoot } = served.machine;
    const decision = decide(context, served);
    const pass = passFor(context, served, decision);
    const toDisk =
      file === IPXE_SCRIPT
        ? ipxeDiskScript(localBoot)
        : grubDiskConfig(served.plan.spec.boot.arch, localBoot);
    const text = pass ? renderScripts(subjectOf(pass, link))[file] : toDisk;
    if (text === undefined) return undefined;

    const sent = (): void => {
      if (pass) {
        deliveries.restart(pass);
        stalls.expect(name, { after: 'script' });
        timeline.add(name, 'script', `fetched ${file}, which boots image ${imageId(pass.plan.assets)}`);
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

  function loader({ plan, machine }: Served, { file, probe }: Under<'mac'>): BootFile | undefined {
    const asset = loadersOf(context, plan).get(file);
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

  function imageFile(pass: Pass, [image, name]: string[], probe = false): BootFile | undefined {
    const file = imageFiles(pass.plan.spec).find((candidate) => candidate.name === name);
    const asset = file && image === imageId(pass.plan.assets) && pass.plan.assets[file.field];
    if (!asset || deliveries.obstacle(pass)) return undefined;
    if (probe) return { content: stored(asset), beforeLastByte: withheld };
    stalls.clear(pass.served.machine.name);
    return { content: stored(asset), beforeLastByte: () => deliveries.commit(pass, file.name) };
  }

  function granted(pass: Pass, { area, rest }: Under<'token'>, link: Link): BootFile | undefined {
    const fetched = (what: string) => () =>
      timeline.add(pass.served.machine.name, 'fetched', `fetched ${what}`);
    if (area === 'boot' && rest.length === 2) return imageFile(pass, rest);
    if (area === 'files') {
      const text = renderFile(subjectOf(pass, link), rest.join('/'));
      return text === undefined
        ? undefined
        : { content: Buffer.from(text), beforeLastByte: fetched(rest.join('/')) };
    }
    const [key = '', ...segments] = rest;
    const asset = area === 'assets' ? pass.plan.assets[namedAssetField(key)] : undefined;
    if (!asset?.folder) {
      return asset?.name === segments.join('/')
        ? { content: stored(asset), beforeLastByte: fetched(asset.name) }
        : undefined;
    }
    // A mirror is fetched by the thousand files, and they make one step.
    const content = context.file(asset, segments.join('/'));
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
        const pass = redeem(context, asked.name, asked.token);
        return pass && imageFile(pass, asked.rest, true);
      }
      if (asked.under === 'token') {
        const pass = redeem(context, asked.name, asked.token);
        return (
          pass &&
          traced(pass.served.machine.name, [asked.area, ...asked.rest].join('/'), () =>
            granted(pass, asked, link),
          )
        );
      }
      const served = asked.under === 'mac' ? context.roster().byMac.get(asked.mac) : undefined;
      const isFixedConfig =
        asked.file.endsWith(`/${GRUB_CONFIG}`) || (asked.under === 'root' && asked.file === GRUB_CONFIG);
      if (isFixedConfig) return { content: Buffer.from(GRUB_REDIRECT), beforeLastByte: unrecorded };
      if (asked.under === 'root' || !served) return undefined;

      const isScript = asked.file === IPXE_SCRIPT || asked.file === GRUB_CONFIG;
      const open = (): BootFile | undefined =>
        isScript ? script(served, asked, link) : loader(served, asked);
      return asked.probe ? open() : traced(served.machine.name, asked.file, open);
    },

    report({ path }, body) {
      const asked = parseBootPath(path);
      if (asked.under !== 'token' || asked.rest.length || (asked.area !== 'done' && asked.area !== 'failed'))
        return false;
      const pass = redeem(context, asked.name, asked.token);
      if (!pass) return false;
      const failure = describeFailure(body, pass.plan.secrets);
      if (pass.grant) context.lifeCycle.report(pass.grant, asked.area, `the installer ${failure}`);
      else if (pass.plan.spec.policy === 'Once') return false;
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
