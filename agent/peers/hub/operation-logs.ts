/** Keeps the hub's log of operations in step with the site's. Either side may have lost its store, so both are merged. */
import { type LoggedOperation, OPERATION_LOGS, operationsIn } from '../../api/operation-log.ts';
import { isKindNotServed, isStatus } from '../../kube/errors.ts';
import type { Session } from '../../kube/session.ts';
import { messageOf } from '../../lib/errors.ts';
import { stableJson } from '../../lib/json.ts';
import type { Site } from '../../site/site.ts';

/** The hub's entry wins if it is further along, as it is after the store was restored from a backup. */
function merged(own: LoggedOperation, theirs: LoggedOperation | undefined): LoggedOperation {
  const isAhead = theirs?.startedAt !== undefined && (!own.startedAt || theirs.outcome === 'Done');
  return { ...(isAhead ? theirs : own), user: own.user ?? theirs?.user };
}

export async function shareOperationLogs(
  { store: { operationLog } }: Pick<Site, 'store'>,
  session: Session,
  namespace: string,
  delayMs: number,
): Promise<void> {
  const { client, log, signal } = session;
  const list = await client
    .list({ ...OPERATION_LOGS, namespace }, (object) => [object.metadata.name, operationsIn(object)] as const)
    .catch((error: unknown) => {
      if (!isKindNotServed(error) && !isStatus(error, 403)) throw error;
      log.warn(
        { error: messageOf(error) },
        'cannot store the operation log at the hub: run "pxelet hub enroll SITE" there',
      );
    });
  if (!list) return;

  const atHub = new Map(list.items);
  for (const [machine, theirs] of atHub) {
    const byId = new Map(theirs.map((entry) => [entry.id, entry]));
    const own = operationLog.of(machine).map((entry) => merged(entry, byId.get(entry.id)));
    operationLog.put(machine, own, theirs);
  }
  const queue = session.queue(async (name) => {
    const operations = operationLog.of(name);
    if (stableJson(operations) === stableJson(atHub.get(name))) return;
    await client.apply({ ...OPERATION_LOGS, metadata: { name, namespace }, status: { operations } });
    atHub.set(name, operations);
  });
  operationLog.onChange((machine) => queue.add(machine, delayMs), signal);
  for (const machine of operationLog.machines()) queue.add(machine);
}
