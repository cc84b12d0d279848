/** Turns one PXE's newest revision into its plan, as far as that is possible now. */
import { isDeepStrictEqual as same } from 'node:util';
import { LIMITS } from '../../api/limits.ts';
import { SERVER_TOKEN_SECRET } from '../../api/names.ts';
import type { Named } from '../../api/object.ts';
import { type Machine, type PxeSpec, pxeSpec } from '../../api/pxe.ts';
import { type RawSpec, usesSiteToken } from '../../api/spec.ts';
import { problemsOf } from '../../lib/input/problems.ts';
import { digest } from '../../lib/json.ts';
import {
  type AssetOutcome,
  type AssetParts,
  examineServedImage,
  gatherAssets,
  UnusableImage,
} from './assets.ts';
import {
  filesByPath,
  K3S_BINARY_FIELD,
  type Plan,
  PlanError,
  runsAgent,
  secretFields,
  type Secrets,
} from '../../api/plan.ts';
import type { StoredPlan } from '../store/plans.ts';
import type { StoredPxe } from '../store/pxes.ts';
import type { Store } from '../store/store.ts';
import { readK3sVersion } from './k3s-version.ts';
import type { Networks } from './networks.ts';
import { chooseServerAddress, type ClusterKnowledge } from './server-address.ts';
import { draftServerToken, NO_SERVER_TOKEN } from './server-token.ts';
import { grantClaims, heldByOthers } from './uniqueness.ts';

export interface PlanOutcome extends AssetOutcome {
  revision: number;
  /** Why the revision cannot be planned. The last good plan, if there is one, stays in use. */
  problem?: {
    reason:
      | 'Invalid'
      | 'AssetMissing'
      | 'ImageUnusable'
      | 'SecretMissing'
      | 'ServerUnknown'
      | 'RenderFailed'
      | 'StoreFailed';
    message: string;
  };
  clashes: string[];
  /** The manifests that the revision will have once its assets are here. */
  upcoming?: Named;
  /** A copy into the store took long and failed, so it is not to be tried again soon. */
  costly?: boolean;
}

/** Whether the problem can pass without an edit, as when a file is replaced. A bad image is not unpacked again. */
export const isWorthRetrying = ({ problem, costly }: PlanOutcome): boolean =>
  problem?.reason === 'StoreFailed' ||
  problem?.reason === 'ImageUnusable' ||
  problem?.reason === 'ServerUnknown' ||
  (problem?.reason === 'AssetMissing' && !costly);

export const lacksServer = ({ problem }: PlanOutcome): boolean => problem?.reason === 'ServerUnknown';

export interface PlanParts extends AssetParts, Pick<ClusterKnowledge, 'hasCluster'> {
  namespace: string;
  site?: string;
  networks: Pick<Networks, 'leasesTo'>;
  /** Throws a `PlanError` unless all of the plan renders. Gives its manifests. */
  check(plan: Plan): Promise<Named>;
}

export async function planPxe(parts: PlanParts, pxe: StoredPxe): Promise<PlanOutcome> {
  const { store, namespace, site } = parts;
  const outcome: PlanOutcome = { revision: pxe.revision, clashes: [], awaited: [] };
  let reason: NonNullable<PlanOutcome['problem']>['reason'] = 'Invalid';
  await examineServedImage(parts, pxe.name);
  try {
    const wanted = parseSpec(pxe.spec);
    reason = 'AssetMissing';
    const assets = await gatherAssets(parts, pxe.name, wanted, outcome);
    const binary = assets[K3S_BINARY_FIELD];
    const k3sFile = binary && parts.assets.has(binary) && parts.assets.file(binary);
    const k3sVersion = k3sFile && (await readK3sVersion(k3sFile.path));
    reason = 'SecretMissing';
    const secrets = gatherSecrets(parts, { name: pxe.name, namespace, spec: wanted, assets, secrets: {} });

    reason = 'Invalid';
    const last = store.plans.current().get(pxe.name);
    const others = heldByOthers(store, pxe.name);
    const { machines, clashes } = grantClaims(wanted.machines, last?.plan.spec.machines ?? [], others);
    const spec = { ...wanted, machines };
    checkSiteLimit(spec, others.machineCount);
    checkAgentAddresses(spec, parts.networks);
    outcome.clashes = clashes;

    reason = 'ServerUnknown';
    const serverAddress = chooseServerAddress(parts, { name: pxe.name, spec });
    const found = { ...(k3sVersion && { k3sVersion }), ...(serverAddress && { serverAddress }) };

    reason = 'RenderFailed';
    let [plan, revision]: [Plan, number] = [
      { name: pxe.name, namespace, site, spec, assets, secrets, ...found },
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
    if (error instanceof UnusableImage) reason = 'ImageUnusable';
    return { ...outcome, problem: { reason, message: error.message } };
  }
}

function savePlan(store: Store, plan: Plan, revision: number, last: StoredPlan | undefined): void {
  const [before, files] = [last && filesByPath(last.plan), filesByPath(plan)];
  const pins = store.images.pins(plan.name);
  const named = pins.filter(({ path }) => files.has(path));
  // While the last image is still served, the plan does not have the newest revision's paths.
  const unpins = named.length < pins.length && plan.assets !== last?.plan.assets;
  store.transaction(() => {
    store.plans.save(plan, revision);
    if (last && before && !same(before, files))
      store.images.addPast(plan.name, { files: before, lastRevision: last.revision, nextRevision: revision });
    if (unpins) store.images.setPins(plan.name, named);
  });
}

/** While a new image is awaited, the old templates and policy stay too. Machines, vars and Secrets take effect at once. */
function withOldImage({ spec, secrets, serverAddress }: Plan, last: Plan): Plan {
  const { machines, install, repair, suspend } = spec;
  const { binary, images } = last.spec.k3s ?? {};
  const k3s = spec.k3s ? { ...spec.k3s, binary, images } : last.spec.k3s;
  const vars = { ...last.spec.vars, ...spec.vars };
  return {
    ...last,
    ...(serverAddress && { serverAddress }),
    spec: { ...last.spec, machines, install, repair, suspend, k3s, vars },
    secrets: { ...last.secrets, ...secrets },
  };
}

function gatherSecrets(parts: PlanParts, plan: Plan): Secrets {
  const entries = secretFields(plan.spec).map(({ name, path }) => {
    const isSiteToken = name === SERVER_TOKEN_SECRET && usesSiteToken(plan.spec);
    const data = parts.store.secrets.get(name) ?? (isSiteToken ? draftServerToken(parts, plan) : undefined);
    const message = isSiteToken
      ? NO_SERVER_TOKEN
      : `the Secret ${name} is not on site: create it in the cluster, or give it to "pxelet apply"`;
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

/** After a power cut, agents whose boxes all wait for a lease from one of them would never start to serve. */
function checkAgentAddresses(spec: PxeSpec, { leasesTo }: PlanParts['networks']): void {
  const { agent, network, machines, autoAdopt } = spec;
  const isLeased = (machine: Machine): boolean =>
    runsAgent(spec, machine) && leasesTo(machine) && !(network?.subnet && machine.address);
  const adoptsLeased = agent && autoAdopt?.servers && leasesTo() && !(network?.subnet && autoAdopt.address);
  if (!adoptsLeased && !machines.some(isLeased)) return;
  const message =
    "needs network.subnet and an address for each server, since pxelet is this network's DHCP server";
  throw new PlanError({ path: ['spec', 'agent'], message });
}

export function checkSiteLimit(spec: PxeSpec, machinesElsewhere: number): void {
  const total = spec.machines.length + machinesElsewhere;
  if (total <= LIMITS.machinesPerSite) return;
  const message = `would bring the site to ${total} machines, and the limit is ${LIMITS.machinesPerSite}`;
  throw new PlanError({ path: ['spec', 'machines'], message });
}
