/** Finds the assets of a PXE's newest revision, and tells which are still awaited. */
import { isDeepStrictEqual as same } from 'node:util';
import type { Asset, AssetSource, AssetState } from '../../api/asset.ts';
import type { PxeSpec } from '../../api/pxe.ts';
import type { AwaitedAsset, ImageContents } from '../../api/status.ts';
import { packageFault, runningAgentFault } from '../../assets/agent-package.ts';
import type { Assets } from '../../assets/assets.ts';
import { faultOf } from '../../assets/boot-files.ts';
import { noInstaller } from '../../assets/installer.ts';
import type { Resolvable } from '../../assets/resolve.ts';
import { contentsOf, imageFault } from './image.ts';
import { placeholderAssets } from './render/facts.ts';
import {
  AGENT_FIELD,
  archOf,
  type AssetField,
  assetFields,
  filesByPath,
  IMAGE_FIELD,
  imageId,
  PIECES_FIELD,
  type Plan,
  PlanError,
} from '../../api/plan.ts';
import { pinOf } from '../store/images.ts';
import type { Store } from '../store/store.ts';

export interface AssetOutcome {
  problem?: { reason: string; message: string };
  awaited: AwaitedAsset[];
  /** The id of the image that the revision names, once every digest is known. */
  wantedImage?: string;
  /** What its disk image holds, once that has been examined. */
  contents?: ImageContents;
}

/** The disk image is bad, or cannot do what the PXE asks of it. Only an edit or another file mends that. */
export class UnusableImage extends PlanError {}

export interface AssetParts {
  store: Store;
  assets: Pick<Assets, 'has' | 'file' | 'finding' | 'importInstaller' | 'installer' | 'largeFolder'>;
  resolve(source: Resolvable): Promise<AssetState>;
  /** Given for a new revision. It looks at a source soon, and plans again if that is no longer this asset. */
  verifyLater?: (source: AssetSource, assumed: Asset) => void;
}

/** Placeholders stand in for the assets that `outcome.awaited` then names. */
export async function gatherAssets(
  parts: AssetParts,
  name: string,
  spec: PxeSpec,
  outcome: AssetOutcome,
): Promise<Plan['assets']> {
  const assets = placeholderAssets(spec);
  const last = parts.store.plans.current().get(name)?.plan;
  const fields = await resolveFields(parts, name, spec, last);
  for (const { field, source, found } of fields) {
    if (found.state !== 'ready') {
      outcome.awaited.push({ field: `spec.${field}`, ...progressOf(found) });
      continue;
    }
    const fault = isEmptied(field, source, found.asset, last)
      ? 'is empty: copy it again'
      : bootFault(parts, field, found.asset);
    if (fault) {
      // All of the last image stays in use: a new kernel would not boot with the old initrd.
      const reason = `${'path' in source ? source.path : found.asset.name} ${fault}`;
      outcome.awaited.push({ field: `spec.${field}`, state: 'failed', reason });
      outcome.problem ??= { reason: 'AssetMissing', message: `spec.${field}: ${reason}` };
    } else assets[field] = found.asset;
  }
  for (const { field, path, source, found } of fields) {
    if (found.state === 'failed' && 'path' in source) throw new PlanError({ path, message: found.reason });
    if (assets[field]?.folder && !field.startsWith('assets.'))
      throw new PlanError({ path, message: 'is a folder, and must be a file' });
  }
  if (!outcome.problem && fields.every(({ source, found }) => 'url' in source || found.state === 'ready'))
    outcome.wantedImage = imageId(assets);
  if (spec.image) {
    await parts.assets.importInstaller(spec.image.arch);
    if (!parts.assets.installer(spec.image.arch))
      throw new PlanError({ path: ['spec', 'image'], message: noInstaller(spec.image.arch) });
  }
  if (spec.agent && !outcome.awaited.length)
    Object.assign(assets, await agentPackage(parts, spec, assets, last, outcome));
  const image = fields.find(({ field }) => field === IMAGE_FIELD);
  if (image?.found.state === 'ready') {
    const pieces = await parts.resolve({ piecesOf: image.found.asset });
    const finding = parts.assets.finding(image.found.asset);
    if (finding && 'facts' in finding) outcome.contents = contentsOf(finding.facts, spec);
    const fault = finding && ('facts' in finding ? imageFault(finding.facts, spec) : finding.fault);
    if (fault) throw new UnusableImage({ path: image.path, message: fault });
    if (pieces.state === 'failed') throw new PlanError({ path: image.path, message: pieces.reason });
    if (pieces.state === 'ready') assets[PIECES_FIELD] = pieces.asset;
    else outcome.awaited.push({ field: `spec.${IMAGE_FIELD}`, ...progressOf(pieces) });
  }
  return assets;
}

/** The package that the PXE names, once it has passed its check, or else the running version. */
async function agentPackage(
  parts: AssetParts,
  spec: PxeSpec,
  { [AGENT_FIELD]: named }: Plan['assets'],
  last: Plan | undefined,
  outcome: AssetOutcome,
): Promise<Plan['assets']> {
  const [arch, path] = [archOf(spec), ['spec', 'agent', 'package']];
  if (named) {
    const isChecked = last && same(named, last.assets[AGENT_FIELD]) && archOf(last.spec) === arch;
    const fault = !isChecked && (await packageFault(parts.assets.file(named)?.path ?? '', arch));
    if (fault) throw new PlanError({ path, message: `${named.name} ${fault}` });
    return {};
  }
  const fault = runningAgentFault(arch);
  if (fault) throw new PlanError({ path, message: `is required, since ${fault}` });
  const found = await parts.resolve({ running: 'agent' });
  if (found.state === 'ready') return { [AGENT_FIELD]: found.asset };
  if (found.state === 'failed')
    throw new PlanError({ path, message: `the running agent cannot be packed: ${found.reason}` });
  outcome.awaited.push({ field: `spec.${AGENT_FIELD}`, ...progressOf(found) });
  return {};
}

/** An earlier release has not examined the image that serves, and the newest revision may not name it. */
export async function examineServedImage(parts: AssetParts, name: string): Promise<void> {
  const image = parts.store.plans.current().get(name)?.plan.assets[IMAGE_FIELD];
  if (image && !parts.assets.finding(image) && parts.assets.has(image))
    await parts.resolve({ piecesOf: image });
}

type ResolvedField = AssetField & { found: AssetState };

/** An edit that leaves the image alone does not wait until every file of a large folder has been looked at. */
async function resolveFields(
  parts: AssetParts,
  name: string,
  spec: PxeSpec,
  last: Plan | undefined,
): Promise<ResolvedField[]> {
  const { assets, verifyLater } = parts;
  const fields = assetFields(spec);
  const resolve = async (field: AssetField): Promise<ResolvedField> => ({
    ...field,
    found: await resolvePinned(parts, name, field),
  });
  if (!verifyLater || !last || asksForImage(spec, last.spec) || parts.store.images.pins(name).length > 0)
    return Promise.all(fields.map(resolve));

  const assumed = new Map(fields.map(({ field, source }) => [field, assets.largeFolder(source)]));
  const resolved = await Promise.all(
    fields.map(async (field): Promise<ResolvedField> => {
      const asset = assumed.get(field.field);
      return asset ? { ...field, found: { state: 'ready', asset } } : resolve(field);
    }),
  );
  // A new kernel may have come with new files in the folder, and the two must take effect together.
  if (!resolved.every(({ field, found }) => found.state === 'ready' && same(found.asset, last.assets[field])))
    return Promise.all(resolved.map(async (field) => (assumed.get(field.field) ? resolve(field) : field)));
  for (const { field, source } of fields) {
    const asset = assumed.get(field);
    if (asset) verifyLater(source, asset);
  }
  return resolved;
}

/** A disk that is wiped on request gets the files as they are now. */
function asksForImage(spec: PxeSpec, last: PxeSpec): boolean {
  const counters = new Map(last.machines.map(({ name, reinstall }) => [name, reinstall]));
  return (
    spec.upgrade !== last.upgrade ||
    spec.machines.some(({ name, reinstall }) => reinstall > (counters.get(name) ?? 0))
  );
}

function bootFault({ assets }: AssetParts, field: string, asset: Asset): string | undefined {
  const file = field.startsWith('boot.') && !asset.folder && assets.has(asset) && assets.file(asset);
  return file ? faultOf(file) : undefined;
}

/** A power cut during a copy leaves an empty file. No boot file is empty, but a further asset may always have been. */
function isEmptied(field: string, source: AssetSource, { size }: Asset, last: Plan | undefined): boolean {
  if (size > 0) return false;
  return (
    field.startsWith('boot.') || Boolean(last && 'path' in source && filesByPath(last).get(source.path)?.size)
  );
}

/** After a rollback, a path stands for its earlier content until it holds a new file. */
async function resolvePinned(
  parts: AssetParts,
  name: string,
  { field, source }: AssetField,
): Promise<AssetState> {
  const found = await parts.resolve(field === IMAGE_FIELD ? { image: source } : source);
  const pins = parts.store.images.pins(name);
  const pin = pinOf(pins, source);
  if (!pin) return found;
  if (found.state === 'ready' && found.asset.size > 0 && found.asset.sha256 !== pin.insteadOf) {
    parts.store.images.setPins(
      name,
      pins.filter((other) => other !== pin),
    );
    return found;
  }
  return parts.assets.has(pin.asset)
    ? { state: 'ready', asset: pin.asset }
    : {
        state: 'failed',
        reason: `${pin.path} was rolled back to a file that is no longer on site: copy a good one there`,
      };
}

function progressOf(found: Exclude<AssetState, { state: 'ready' }>): Omit<AwaitedAsset, 'field'> {
  if (found.state !== 'downloading') return found;
  const { receivedBytes, totalBytes } = found;
  return {
    state: 'downloading',
    percent: totalBytes ? Math.floor((receivedBytes / totalBytes) * 10) * 10 : 0,
  };
}
