/** The files that a machine's token opens: its image, its rendered files, k3s and the PXE's other assets. */
import type { Asset, StoredFile } from '../api/asset.ts';
import type { Link } from '../api/link.ts';
import { subjectOf } from '../site/operations/answers.ts';
import type { Ticket } from '../site/operations/tickets.ts';
import { K3S_INSTALL_SCRIPT } from '../site/plan/render/k3s.ts';
import { renderFile, renderK3sInstall } from '../site/plan/render/machine.ts';
import type { BootPath } from '../site/plan/render/paths.ts';
import { imageFiles, imageId, namedAssetField } from '../api/plan.ts';
import type { BootFile, BootSite } from './contract.ts';

export function stored(site: BootSite, asset: Asset): StoredFile {
  const file = site.assets.file(asset);
  if (!file) throw new Error(`${asset.name} is no longer in the asset store`);
  return file;
}

/** A probe is not recorded, so a whole image sent to one could wipe a disk without counting as an attempt. */
function withheld(): never {
  throw new Error('a probe does not get the end of an image');
}

export function imageFile(
  site: BootSite,
  ticket: Ticket,
  [image, name]: string[],
  probe = false,
): BootFile | undefined {
  const { stalls, deliveries } = site.machines;
  const file = imageFiles(ticket.plan.spec).find((candidate) => candidate.name === name);
  const asset = file && image === imageId(ticket.plan.assets) && ticket.plan.assets[file.field];
  if (!asset || deliveries.blockedReason(ticket)) return undefined;
  if (probe) return { content: stored(site, asset), beforeLastByte: withheld };
  stalls.clear(ticket.active.machine.name);
  return {
    content: stored(site, asset),
    beforeLastByte: () => deliveries.commit(ticket, file.name),
    share: deliveries.writes(ticket) ? site.store.share : undefined,
  };
}

export function k3sFile(site: BootSite, { plan, active }: Ticket, field: string): BootFile | undefined {
  const asset = /^(k3s|agent)\./.test(field) ? plan.assets[field] : undefined;
  const fetched = (): void =>
    site.machines.timeline.add(active.machine.name, 'fetched', `fetched ${asset?.name}`);
  return asset && { content: stored(site, asset), beforeLastByte: fetched };
}

export function grantedFile(
  site: BootSite,
  ticket: Ticket,
  { area, rest }: Extract<BootPath, { under: 'token' }>,
  link: Link,
): BootFile | undefined {
  const fetched = (what: string) => () =>
    site.machines.timeline.add(ticket.active.machine.name, 'fetched', `fetched ${what}`);
  if (area === 'boot' && rest.length === 2) return imageFile(site, ticket, rest);
  if (area === 'files') {
    const text = renderFile(subjectOf(site, ticket, link), rest.join('/'));
    return text === undefined
      ? undefined
      : { content: Buffer.from(text), beforeLastByte: fetched(rest.join('/')) };
  }
  if (area === 'k3s' && ticket.plan.spec.k3s?.binary && !ticket.plan.spec.image) {
    const name = rest.join('/');
    if (name === K3S_INSTALL_SCRIPT) {
      const content = Buffer.from(renderK3sInstall(subjectOf(site, ticket, link)));
      return { content, beforeLastByte: fetched('the script that installs k3s') };
    }
    return k3sFile(site, ticket, name);
  }
  const [key = '', ...segments] = rest;
  const asset = area === 'assets' ? ticket.plan.assets[namedAssetField(key)] : undefined;
  if (!asset?.folder) {
    return asset?.name === segments.join('/')
      ? { content: stored(site, asset), beforeLastByte: fetched(asset.name) }
      : undefined;
  }
  // An installer fetches thousands of files from a package mirror. The same text makes them one timeline step.
  const content = site.assets.file(asset, segments.join('/'));
  return content && { content, beforeLastByte: fetched(`from the folder ${key}`) };
}
