/** Previews and carries out an operator's action, with the same functions that the commands use. */
import pLimit from 'p-limit';
import type { Action, RolloutAction, SiteAction } from '../../api/action.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { holdWrites } from '../../kube/held-writes.ts';
import { digest } from '../../lib/json.ts';
import type { EditResult } from '../../site/edits/proposal.ts';
import { callAtHub } from '../remote/operations.ts';
import type { SiteCopy } from '../remote/site-copy.ts';
import {
  pauseRollout,
  readRollout,
  resumeRollout,
  type RolloutOutcome,
  undoRollout,
} from '../rollout/actions.ts';

const TRIES = 10;

export interface Prepared<Outcome> {
  outcome: Outcome;
  /** Changes with the spec that is acted on, and with each disk or hold that the outcome names. */
  id: string;
  commit: () => Promise<void>;
}

/** The action's effects are no longer those that its preview showed. */
export class PreviewChanged extends Error {
  constructor() {
    super('something has changed since the preview, so nothing was done: try again');
  }
}

function argumentsOf(asked: SiteAction): unknown[] {
  switch (asked.verb) {
    case 'confirm':
      return [asked.names, asked.pxe];
    case 'restart':
      return [asked.names];
    case 'replace':
      return [asked.name, asked.macs, asked.otherBox];
    case 'adopt': {
      const { verb, site, mac, ...options } = asked;
      return [mac, options];
    }
  }
}

export async function prepareAtSite(
  real: KubeClient,
  asked: SiteAction,
  user: string,
): Promise<Prepared<EditResult[]>> {
  const { client, commit } = holdWrites(real);
  let generations: unknown;
  function seen({ pxes, discovered }: SiteCopy): void {
    generations = pxes.map(({ metadata }) => metadata.generation);
    // For a machine that is listed, "adopt" would be an edit of its entry.
    if (asked.verb === 'adopt' && !discovered.some(({ mac }) => mac === asked.mac))
      throw new Error(
        `${asked.mac} is not a discovered box at ${asked.site}, and the role pxelet-operator can adopt only discovered boxes`,
      );
  }
  const args = argumentsOf(asked);
  const outcome = (await callAtHub(client, asked.site, asked.verb, args, seen, user)) as EditResult[];
  return {
    outcome,
    commit,
    id: digest([asked, generations, outcome.map(({ wipes, notes }) => [wipes, notes])]),
  };
}

export const STEER: Record<RolloutAction['verb'], typeof undoRollout> = {
  pause: pauseRollout,
  resume: resumeRollout,
  undo: undoRollout,
};

/** The preview of a resume or an undo reads every site that it would change. */
const oneAtATime = pLimit(1);

export async function prepareAtRollout(
  real: KubeClient,
  asked: RolloutAction,
): Promise<Prepared<RolloutOutcome>> {
  const { client, commit } = holdWrites(real);
  const steer = (): Promise<RolloutOutcome> => STEER[asked.verb](client, asked.rollout);
  if (asked.verb === 'pause') return { outcome: await steer(), commit, id: digest(asked) };
  const { generation } = (await readRollout(real, asked.rollout)).metadata;
  const outcome = await oneAtATime(steer);
  // The id leaves out the upgrades in place. They change while a rollout runs, and lose no data without a confirmation.
  const { upgrades, ...binding } = outcome;
  return { outcome, commit, id: digest([asked, generation, binding]) };
}

/** Throws `PreviewChanged` unless the action's preview still has the id `shown`. */
export async function performAction(
  client: KubeClient,
  asked: Action,
  user: string,
  shown: string,
): Promise<void> {
  for (let tries = 1; ; tries++) {
    const { id, commit } = await ('site' in asked
      ? prepareAtSite(client, asked, user)
      : prepareAtRollout(client, asked));
    if (id !== shown) throw new PreviewChanged();
    try {
      return await commit();
    } catch (error) {
      if (!isStatus(error, 409) || tries === TRIES) throw error;
    }
  }
}
