/** A command writes with the user's own rights. If the hub refuses that, it creates a PXEAction for "hub run" to carry out. */
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  type Action,
  action,
  ACTION_TTL_MS,
  ACTIONS,
  type ActionStatus,
  namespaceOf,
  type RolloutAction,
  type SiteAction,
} from '../../api/action.ts';
import { type KubeObject, refOf } from '../../api/object.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isKindNotServed, isStatus } from '../../kube/errors.ts';
import { ownUser } from '../../kube/rights.ts';
import type { AdoptOptions } from '../../site/edits/machines.ts';
import { callAtHub } from '../remote/operations.ts';
import type { RolloutOutcome } from '../rollout/actions.ts';
import { prepareAtRollout, prepareAtSite, type Prepared, STEER } from './perform.ts';

const POLL_MS = 250;
/** The preview of a rollout reads every site. */
const RUNNING_MS = 15 * 60_000;

/** Undefined if no operator may ask for this call. */
function actionOf(site: string, verb: string, [first, second, third]: unknown[]): SiteAction | undefined {
  const { vars, installed, ...options } = (verb === 'adopt' ? second : {}) as AdoptOptions;
  const fields: Partial<Record<string, object>> = {
    confirm: { names: first, pxe: second },
    restart: { names: first },
    replace: { name: first, macs: second, otherBox: third },
    adopt: (vars ?? installed) ? undefined : { mac: first, ...options },
  };
  return action.safeParse({ verb, site, ...fields[verb] }).data as SiteAction | undefined;
}

export const callAsUser: typeof callAtHub = (client, site, name, args, ...rest) =>
  callAtHub(client, site, name, args, ...rest).catch((error: unknown) => {
    const asked = isStatus(error, 403) && actionOf(site, name, args);
    if (!asked) throw error;
    return delegate(client, asked, (user) => prepareAtSite(client, asked, user));
  });

export const steerRollout = (
  client: KubeClient,
  asked: RolloutAction,
  dryRun?: boolean,
): Promise<RolloutOutcome> =>
  STEER[asked.verb](client, asked.rollout, { dryRun }).catch((error: unknown) => {
    if (!isStatus(error, 403)) throw error;
    return delegate(client, asked, () => prepareAtRollout(client, asked));
  });

async function delegate<Outcome>(
  client: KubeClient,
  asked: Action,
  prepare: (user: string) => Promise<Prepared<Outcome>>,
): Promise<Outcome> {
  const user = await ownUser(client);
  const { outcome, id } = await prepare(user);
  const metadata = { namespace: namespaceOf(asked), name: `${asked.verb}-${randomUUID()}` };
  const created = await client
    .create({ ...ACTIONS, metadata, spec: { action: asked, user, preview: id } })
    .catch((error: unknown) => {
      if (isStatus(error, 403) || isKindNotServed(error))
        throw new Error(`${user} may not ${asked.verb}: that needs the role pxelet-operator`);
      throw error;
    });
  await awaitAction(client, created);
  return outcome;
}

async function awaitAction(client: KubeClient, created: KubeObject): Promise<void> {
  for (const startMs = performance.now(); ; await sleep(POLL_MS)) {
    const { phase, message } = ((await client.get(refOf(created)))?.status ?? {}) as Partial<ActionStatus>;
    if (phase === 'Done') return;
    if (phase === 'Failed') throw new Error(message);
    const waitedMs = performance.now() - startMs;
    // The margin is needed because the hub's clock is read only to the second.
    if (!phase && waitedMs > ACTION_TTL_MS + 3000)
      throw new Error(
        'the action has expired, so nothing was done: check that "pxelet hub run" is running at the hub',
      );
    if (waitedMs > RUNNING_MS)
      throw new Error('"pxelet hub run" has not finished the action: check whether it took effect');
  }
}
