/** The fleet page's actions. The query names one; a GET shows its preview, and a POST of that preview's id carries it out. */
import { type Action, action, namespaceOf } from '../../api/action.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isUnreachable } from '../../kube/errors.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import { effectsOf } from '../../site/edits/effects.ts';
import { type ActionPreview, previewPage } from '../../web/fleet/dialogs.ts';
import type { Page } from '../../web/frame.ts';
import { performAction, prepareAtRollout, prepareAtSite, PreviewChanged } from '../actions/perform.ts';
import { readSite } from '../remote/site-copy.ts';
import { describeIntent, describeTurn } from '../rollout/actions.ts';
import { Refusal } from './exchange.ts';
import type { Visitor } from './sign-in.ts';

interface Asking {
  client: KubeClient;
  visitor: Visitor;
  user: string;
  query: URLSearchParams;
  log: Log;
}

async function permittedAction({ visitor, user, query }: Asking): Promise<Action> {
  const given = Object.fromEntries(
    [...query].flatMap(([key, value]) => (value.trim() ? [[key, value.trim()]] : [])),
  ) as object;
  const lists = { names: query.getAll('name'), macs: query.getAll('mac') };
  const { data: asked, error } = action.safeParse({
    ...given,
    ...lists,
    verb: query.get('do'),
    otherBox: query.has('other-box') || undefined,
  });
  if (!asked)
    throw new Refusal(
      400,
      `The action is not valid: ${error.issues[0]?.path.join('.')}: ${error.issues[0]?.message}`,
    );
  if (!(await visitor.may('create', 'pxeactions', namespaceOf(asked))))
    throw new Refusal(403, `${user} may not ${asked.verb}: that needs the role pxelet-operator`);
  return asked;
}

async function resultOf({ client, user }: Asking, asked: Action): Promise<ActionPreview['result']> {
  if ('site' in asked) {
    const { id, outcome } = await prepareAtSite(client, asked, user);
    return { id, effects: outcome.flatMap(effectsOf) };
  }
  const { id, outcome } = await prepareAtRollout(client, asked);
  const effects = effectsOf(outcome);
  const what = `Rollout ${asked.rollout} ${describeIntent(asked.verb, outcome)}`;
  return { id, effects, lead: [what, ...(effects.length ? [describeTurn(asked.verb)] : [])] };
}

export async function previewOf(asking: Asking, hasChanged: boolean): Promise<Page> {
  const asked = await permittedAction(asking);
  const copy = 'site' in asked ? await readSite(asking.client, asked.site) : undefined;
  const result = await resultOf(asking, asked).catch((error: unknown) => {
    if (isUnreachable(error)) throw error;
    return { problem: messageOf(error) };
  });
  const named = [...asking.query.getAll('mac'), ...asking.query.getAll('name')];
  return previewPage({
    ...{ asked, result, hasChanged },
    pxes: copy?.pxes.map(({ metadata }) => metadata.name) ?? [],
    box: copy?.discovered.find(({ mac }) => named.includes(mac))?.hardware,
  });
}

/** Returns the query of the page to redirect to, or undefined if the preview has changed and must be shown again. */
export async function submit(asking: Asking, shown: string): Promise<URLSearchParams | undefined> {
  const { client, user, log } = asking;
  const asked = await permittedAction(asking);
  try {
    await performAction(client, asked, user, shown);
  } catch (error) {
    if (error instanceof PreviewChanged) return undefined;
    throw error;
  }
  log.info({ user, action: asked }, 'carried out an action');
  return new URLSearchParams({
    ...('site' in asked ? { site: asked.site } : { rollout: asked.rollout }),
    done: asked.verb,
  });
}
