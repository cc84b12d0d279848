/** Carries out each PXEAction, at most once. */
import {
  action,
  ACTION_TTL_MS,
  ACTIONS,
  actionSpec,
  type ActionStatus,
  namespaceOf,
} from '../../api/action.ts';
import { type KubeObject, refOf } from '../../api/object.ts';
import type { ServerClock } from '../../kube/client.ts';
import { IF_AVAILABLE, type Session } from '../../kube/session.ts';
import { onEach } from '../../kube/watch.ts';
import { messageOf } from '../../lib/errors.ts';
import { performAction } from './perform.ts';

const KEPT_MS = 3_600_000;
const MAX_MESSAGE_LENGTH = 2000;

export async function serveActions(session: Session, now: ServerClock): Promise<void> {
  const { client, log } = session;

  async function carryOut({ metadata, spec }: KubeObject): Promise<void> {
    const { user, preview, action: given } = actionSpec.parse(spec);
    const asked = action.safeParse(given).data;
    if (!asked)
      throw new Error('this version of "pxelet hub run" knows no such action: upgrade pxelet at the hub');
    // RBAC has checked the user's rights only for the PXEAction's own namespace.
    if (namespaceOf(asked) !== metadata.namespace)
      throw new Error(`this action belongs in the namespace ${namespaceOf(asked)}`);
    await performAction(client, asked, user, preview);
    log.info({ user, action: asked }, 'carried out an action');
  }

  const queue = session.queue(async (key) => {
    const [namespace, name = ''] = key.split('/');
    const object = await client.get({ ...ACTIONS, namespace, name });
    if (!object) return;
    const ageMs = now() - Date.parse(object.metadata.creationTimestamp ?? '');
    const { phase } = (object.status ?? {}) as Partial<ActionStatus>;
    const write = (live: KubeObject, status: ActionStatus): Promise<KubeObject> =>
      client.update({ ...live, status }, 'status');
    const failed = (message: string): ActionStatus => ({
      phase: 'Failed',
      message: message.slice(0, MAX_MESSAGE_LENGTH),
    });

    if (phase === 'Running')
      await write(object, failed('"pxelet hub run" was interrupted: check whether the action took effect'));
    else if (phase && ageMs < KEPT_MS) queue.add(key, KEPT_MS - ageMs);
    else if (phase) await client.delete(refOf(object), { uid: object.metadata.uid ?? '' });
    else if (ageMs > ACTION_TTL_MS)
      await write(
        object,
        failed('the action expired before "pxelet hub run" saw it, so nothing was done: try again'),
      );
    else {
      // The phase is stored first, so that the action is not repeated after a crash.
      const running = await write(object, { phase: 'Running' });
      await write(
        running,
        await carryOut(object).then(
          (): ActionStatus => ({ phase: 'Done' }),
          (error: unknown) => failed(messageOf(error)),
        ),
      );
    }
  });

  const look = ({ metadata: { namespace, name } }: KubeObject): void => queue.add(`${namespace}/${name}`);
  await session.watch({ ...ACTIONS, metadataOnly: true }, onEach(look), IF_AVAILABLE);
}
