/** What a person can do to a PXERollout besides editing it: pause, resume and undo. */
import { LAST_APPLIED } from '../../api/names.ts';
import type { RolloutAction } from '../../api/action.ts';
import { type KubeObject, refOf } from '../../api/object.ts';
import { ROLLOUTS, rolloutSpec, type RolloutStatus } from '../../api/rollout.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { type Operation, pointer } from '../../kube/json-patch.ts';
import { isRecord, parseJson } from '../../lib/json.ts';
import type { Preview } from '../remote/undo-preview.ts';
import { planResume, planUndo, type Undo } from './history.ts';

export type Rollout = KubeObject & { spec: object; status?: Partial<RolloutStatus> };

export async function readRollout(client: KubeClient, name: string): Promise<Rollout> {
  const rollout = await client.get({ ...ROLLOUTS, name });
  if (!rollout) throw new Error(`there is no PXERollout ${name}: "kubectl get pxerollouts" lists them`);
  return rollout as Rollout;
}

export interface RolloutOutcome extends Preview {
  /** The one that an undo goes back to. Without one, the spec stays as it is. */
  revision?: string;
  wasHalted?: boolean;
}

const NOTHING: Preview = { wipes: [], upgrades: [] };

/** An invalid rollout cancels and restores, but asks for no install. */
async function previewOf(client: KubeClient, name: string, spec: object, course: Undo): Promise<Preview> {
  const { previewUndo } = await import('../remote/undo-preview.ts');
  const { data: valid } = rolloutSpec.safeParse(spec);
  return valid ? previewUndo(client, name, valid, course) : NOTHING;
}

export async function pauseRollout(client: KubeClient, name: string): Promise<RolloutOutcome> {
  await client.mergePatch(refOf(await readRollout(client, name)), { spec: { paused: true } });
  return NOTHING;
}

/** Names the machines at the sites that have yet to be asked for the revision. */
export async function resumeRollout(
  client: KubeClient,
  name: string,
  options: { dryRun?: boolean } = {},
): Promise<RolloutOutcome> {
  const rollout = await readRollout(client, name);
  const preview = await previewOf(client, name, rollout.spec, planResume(rollout.spec, rollout.status ?? {}));
  const outcome = { ...preview, wasHalted: rollout.status?.halted !== undefined };
  if (options.dryRun) return outcome;
  await client.mergePatch(refOf(rollout), { spec: { paused: false } });
  if (outcome.wasHalted)
    await client.mergePatch(
      refOf(rollout),
      { status: { halted: null, stalls: null, phase: 'Progressing', message: 'resumed' } },
      'status',
    );
  return outcome;
}

/**
 * `kubectl apply` removes only the fields that it has applied before, so it would keep the restored ones beside those of
 * the next edit. This records them as applied. A server-side apply by kubectl then takes them over too.
 */
function recordAsApplied({ metadata: { name, annotations } }: Rollout, restored: object): Operation {
  const last = parseJson(annotations?.[LAST_APPLIED]);
  const applied = isRecord(last) ? last : { ...ROLLOUTS, metadata: { name }, spec: {} };
  const value = JSON.stringify({ ...applied, spec: { ...(applied.spec as object), ...restored } });
  return annotations
    ? { op: 'add', path: pointer('/metadata/annotations', LAST_APPLIED), value }
    : { op: 'add', path: '/metadata/annotations', value: { [LAST_APPLIED]: value } };
}

export async function undoRollout(
  client: KubeClient,
  name: string,
  options: { dryRun?: boolean } = {},
): Promise<RolloutOutcome> {
  const rollout = await readRollout(client, name);
  const undo = planUndo(name, rollout.spec, rollout.status ?? {});
  const { revision, ...earlier } = undo.target ?? {};
  const spec = { ...rollout.spec, ...earlier, paused: false };
  const preview = await previewOf(client, name, spec, undo);
  if (options.dryRun) return { revision, ...preview };

  // The status changes often, and only a new spec or revision makes the preview out of date.
  const fresh = await readRollout(client, name);
  const { generation } = rollout.metadata;
  if (fresh.metadata.generation !== generation || fresh.status?.revision !== rollout.status?.revision)
    return undoRollout(client, name, options);
  try {
    // The status comes first: "hub run" then takes the revision back even if the spec is never written.
    await client.update(
      { ...fresh, status: planUndo(name, fresh.spec, fresh.status ?? {}).status },
      'status',
    );
  } catch (error) {
    if (isStatus(error, 409)) return undoRollout(client, name, options);
    throw error;
  }
  await client.patch(refOf(rollout), [
    { op: 'test', path: '/metadata/generation', value: generation },
    { op: 'replace', path: '/spec', value: spec },
    recordAsApplied(fresh, earlier),
  ]);
  return { revision, ...preview };
}

/** What has happened, after the rollout's name. */
export function describeOutcome(
  verb: RolloutAction['verb'],
  { revision, wasHalted }: RolloutOutcome,
): string {
  if (verb === 'pause') return 'paused. Sites that already have the revision continue with it.';
  if (verb === 'resume')
    return `resumed${wasHalted ? '. It halts again if more than maxFailures sites still fail.' : ''}`;
  return revision ? `goes back to revision ${revision}` : 'is undone: each site gets what it had before';
}

/** The same for a preview, which must not read as if it were done. */
export function describeIntent(verb: RolloutAction['verb'], outcome: RolloutOutcome): string {
  if (verb !== 'undo') return `would be ${describeOutcome(verb, outcome)}`;
  return outcome.revision
    ? `would go back to revision ${outcome.revision}`
    : 'would be undone: each site gets what it had before';
}

export const describeTurn = (verb: RolloutAction['verb']): string =>
  `each machine changes in its site's wave, unless it has the ${verb === 'undo' ? 'earlier' : 'new'} system already:`;
