/** Turns one PXE's newest revision into its plan, as far as that is possible now. */
import { isDeepStrictEqual as same } from 'node:util';
import type { Asset, AssetSource, AssetState } from '../api/asset.ts';
import { LIMITS } from '../api/limits.ts';
import type { Named } from '../api/object.ts';
import { type PxeSpec, pxeSpec } from '../api/pxe.ts';
import type { RawSpec } from '../api/spec.ts';
import type { AwaitedAsset } from '../api/status.ts';
import { problemsOf } from '../lib/input/problems.ts';
import { digest } from '../lib/json.ts';
import type { Assets } from './assets/assets.ts';
import { faultOf } from './assets/boot-files.ts';
import { noInstaller } from './assets/installer.ts';
import type { Resolvable } from './assets/resolve.ts';
import { placeholderAssets } from './render/facts.ts';
import {
  assetFields,
  filesByPath,
  IMAGE_FIELD,
  imageId,
  PIECES_FIELD,
  type Plan,
  PlanError,
  secretFields,
  type Secrets,
} from './render/plan.ts';
import { pinOf } from './store/images.ts';
import type { StoredPlan } from './store/plans.ts';
import type { StoredPxe } from './store/pxes.ts';
import type { Store } from './store/store.ts';
import { grantClaims, heldByOthers } from './uniqueness.ts';

export interface PlanOutcome {
  revision: number;
  /** Why the revision cannot be planned. The last good plan, if there is one, serves on. */
  problem?: {
    reason: 'Invalid' | 'AssetMissing' | 'SecretMissing' | 'RenderFailed' | 'StoreFailed';
    message: string;
  };
  clashes: string[];
  awaited: AwaitedAsset[];
  /** The id of the image that the revision names, once every digest is known. */
  wantedImage?: string;
  /** The manifests that the revision will have once its assets are here. */
  upcoming?: Named;
  /** A copy into the store took long and failed, so it is not to be tried again soon. */
  costly?: boolean;
}

export interface PlanParts {
  store: Store;
  namespace: string;
  site?: string;
  /** Throws a `PlanError` unless all of the plan renders. Gives its manifests. */
  check(plan: Plan): Promise<Named>;
  assets: Pick<Assets, 'has' | 'file' | 'importInstaller' | 'installer'>;
  resolve(source: Resolvable): Promise<AssetState>;
}

export async function planPxe(parts: PlanParts, pxe: StoredPxe): Promise<PlanOutcome> {
  const { store, namespace, site } = parts;
  const outcome: PlanOutcome = { revision: pxe.revision, clashes: [], awaited: [] };
  let reason: NonNullable<PlanOutcome['problem']>['reason'] = 'Invalid';
  try {
    const wanted = parseSpec(pxe.spec);
    reason = 'AssetMissing';
    const assets = await gatherAssets(parts, pxe.name, wanted, outcome);
    reason = 'SecretMissing';
    const secrets = gatherSecrets(store, wanted);

    reason = 'Invalid';
    const last = store.plans.current().get(pxe.name);
    const others = heldByOthers(store, pxe.name);
    const { machines, clashes } = grantClaims(wanted.machines, last?.plan.spec.machines ?? [], others);
    const spec = { ...wanted, machines };
    checkSiteLimit(spec, others.machineCount);
    outcome.clashes = clashes;

    reason = 'RenderFailed';
    let [plan, revision]: [Plan, number] = [
      { name: pxe.name, namespace, site, spec, assets, secrets },
      pxe.revision,
    ];
    if (outcome.awaited.length) {
      outcome.upcoming = await parts.check(plan);
      if (!last) return outcome;
      [plan, revision] = [withOldImage(plan, last.plan), last.revision];
    }
    await parts.check(plan);
    const isNews = revision !== last?.revision || digest(plan) !== digest(last.plan);
    if (isNews && store.pxes.revisionOf(pxe.name) === pxe.revision) savePlan(store, plan, revision, last);
    return outcome;
  } catch (error) {
    if (!(error instanceof PlanError)) throw error;
    return { ...outcome, problem: { reason, message: error.message } };
  }
}

function savePlan(store: Store, plan: Plan, revision: number, last: StoredPlan | undefined): void {
  const [before, files] = [last && filesByPath(last.plan), filesByPath(plan)];
  const pins = store.images.pins(plan.name);
  const named = pins.filter(({ path }) => files.has(path));
  // While the last image serves on, the plan does not have the newest revision's paths.
  const unpins = named.length < pins.length && plan.assets !== last?.plan.assets;
  store.transaction(() => {
    store.plans.save(plan, revision);
    if (last && before && !same(before, files))
      store.images.addPast(plan.name, { files: before, lastRevision: last.revision, nextRevision: revision });
    if (unpins) store.images.setPins(plan.name, named);
  });
}

/** Templates and policy belong with their image, so they wait with it. The values that they read go ahead. */
function withOldImage({ spec, secrets }: Plan, last: Plan): Plan {
  const { machines, install, repair, suspend } = spec;
  const { binary, images } = last.spec.k3s ?? {};
  const k3s = spec.k3s ? { ...spec.k3s, binary, images } : last.spec.k3s;
  const vars = { ...last.spec.vars, ...spec.vars };
  return {
    ...last,
    spec: { ...last.spec, machines, install, repair, suspend, k3s, vars },
    secrets: { ...last.secrets, ...secrets },
  };
}

/** Placeholders stand in for the assets that `outcome.awaited` then names. */
async function gatherAssets(
  parts: PlanParts,
  name: string,
  spec: PxeSpec,
  outcome: PlanOutcome,
): Promise<Plan['assets']> {
  const assets = placeholderAssets(spec);
  const fields = await Promise.all(
    assetFields(spec).map(async (field) => ({
      ...field,
      found: await resolvePinned(parts, name, field.source),
    })),
  );

  const last = parts.store.plans.current().get(name)?.plan;
  for (const { field, source, found } of fields) {
    if (found.state !== 'ready') {
      outcome.awaited.push({ field: `spec.${field}`, ...progressOf(found) });
      continue;
    }
    const fault = isEmptied(field, source, found.asset, last)
      ? 'is empty: copy it again'
      : bootFault(parts, field, found.asset);
    if (fault) {
      // The whole of the last image serves on: a new kernel would not boot with the old initrd.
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
  const image = fields.find(({ field }) => field === IMAGE_FIELD);
  if (image?.found.state === 'ready') {
    const pieces = await parts.resolve({ piecesOf: image.found.asset });
    if (pieces.state === 'failed') throw new PlanError({ path: image.path, message: pieces.reason });
    if (pieces.state === 'ready') assets[PIECES_FIELD] = pieces.asset;
    else outcome.awaited.push({ field: `spec.${IMAGE_FIELD}`, ...progressOf(pieces) });
  }
  return assets;
}

function bootFault({ assets }: PlanParts, field: string, asset: Asset): string | undefined {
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
async function resolvePinned(parts: PlanParts, name: string, source: AssetSource): Promise<AssetState> {
  const found = await parts.resolve(source);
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

function gatherSecrets(store: Store, spec: PxeSpec): Secrets {
  const entries = secretFields(spec).map(({ name, path }) => {
    const data = store.secrets.get(name);
    const message = `the Secret ${name} is not on site: create it in the cluster, or give it to "pxelet apply"`;
    if (!data) throw new PlanError({ path, message });
    return [name, data] as const;
  });
  return Object.fromEntries(entries);
}

/** Throws the first problem. */
export function parseSpec(spec: RawSpec): PxeSpec {
  if (Buffer.byteLength(JSON.stringify(spec)) > LIMITS.specBytes) {
    const message = `is larger than the limit of ${LIMITS.specBytes} bytes: make large files assets`;
    throw new PlanError({ path: ['spec'], message });
  }
  const parsed = pxeSpec.safeParse(spec);
  if (parsed.success) return parsed.data;
  const [{ path, message } = { path: [], message: 'is invalid' }] = problemsOf(parsed.error, pxeSpec);
  throw new PlanError({ path: ['spec', ...path], message });
}

export function checkSiteLimit(spec: PxeSpec, machinesElsewhere: number): void {
  const total = spec.machines.length + machinesElsewhere;
  if (total <= LIMITS.machinesPerSite) return;
  const message = `would bring the site to ${total} machines, and the limit is ${LIMITS.machinesPerSite}`;
  throw new PlanError({ path: ['spec', 'machines'], message });
}
