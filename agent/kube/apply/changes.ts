/** The result of a reconcile run: what changed, what failed, and whether a retry can help. */
import { describeRef, groupKindOf, type ObjectRef } from '../../api/object.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import type { KubeClient } from '../client.ts';
import { ApiError, isStatus, isUnreachable } from '../errors.ts';
import { MANIFESTS } from './desired.ts';

export interface Failure {
  ref: ObjectRef;
  /** The cause, without the object's name. It never holds a value of the Secret that failed. */
  message: string;
  /** False if only another plan or config can help. */
  retry: boolean;
}

const CHANGES = ['created', 'updated', 'deleted', 'released', 'handedOver'] as const;

/** `handedOver` is reported to the owner that received the object. */
export type Change = (typeof CHANGES)[number];

export interface ChangeSet extends Record<Change, ObjectRef[]> {
  failures: Failure[];
  /** Rows that the plan no longer names, and whose objects are not yet seen to be gone. */
  remaining: number;
}

const MAX_LOGGED = 20;

export function emptyChangeSet(): ChangeSet {
  return { created: [], updated: [], deleted: [], released: [], handedOver: [], failures: [], remaining: 0 };
}

export function logChanges(log: Log, owner: string, changes: ChangeSet): void {
  const fields: Record<string, unknown> = {};
  for (const change of CHANGES) {
    const refs = changes[change];
    if (refs.length === 0) continue;
    const more = refs.length > MAX_LOGGED ? [`and ${refs.length - MAX_LOGGED} more`] : [];
    fields[change] = [...refs.slice(0, MAX_LOGGED).map(describeRef), ...more];
  }
  if (Object.keys(fields).length > 0) log.info({ owner, ...fields }, 'objects changed');
}

/** pxelet itself declines to write an object. */
export class Refusal extends Error {
  readonly retry: boolean;

  constructor(message: string, { retry }: { retry: boolean }) {
    super(message);
    this.retry = retry;
  }
}

/** Another object has the name. That may never change, so this failure does not block pruning. */
export class NameHeld extends Refusal {
  constructor(message: string) {
    super(message, { retry: true });
  }
}

/** Server-side apply answers a field that is unknown or of the wrong type with HTTP 500. */
const SCHEMA_MISMATCH = /^failed to create typed patch object/;
const IMMUTABLE = /immutable|may not change once set/;
/** The server's messages about permissions and namespaces, which quote nothing from the body. */
const QUOTES_NO_VALUE = /is forbidden: (User "|unable to create new content|exceeded quota)|^namespaces "/;

/** Turns an error into the failure of one object. Rethrows an error that is not specific to that object. */
export async function failureOf(
  client: KubeClient,
  { ref, group }: { ref: ObjectRef; group?: string },
  error: unknown,
): Promise<Failure> {
  if (error instanceof Refusal) return { ref, message: error.message, retry: error.retry };
  if (isUnreachable(error)) {
    // A user's object may hang on its own webhook or aggregated API, while the peer is well.
    if (group !== MANIFESTS || !(await isWell(client, error))) throw error;
    return { ref, message: messageOf(error), retry: true };
  }
  if (!(error instanceof ApiError)) throw error;
  const hopeless = isStatus(error, 400, 405, 413, 415, 422) || SCHEMA_MISMATCH.test(error.message);
  const cause = groupKindOf(ref) === 'Secret' ? withoutValues(error) : error.message;
  const advice = IMMUTABLE.test(error.message)
    ? '; to change an immutable field, delete the object yourself or give it a new name'
    : '';
  return { ref, message: cause + advice, retry: !hopeless };
}

/** Whether the peer is ready, although it has just failed a call with this error. */
export async function isWell(client: KubeClient, error: unknown): Promise<boolean> {
  if (isStatus(error, 401)) return false;
  return client.request('GET', '/readyz').then(
    () => true,
    () => false,
  );
}

/** Validation, admission policies and webhooks all quote what they reject, in any encoding. */
function withoutValues({ status, reason, message, fields }: ApiError): string {
  if (QUOTES_NO_VALUE.test(message)) return message;
  const paths = SCHEMA_MISMATCH.test(message) ? (/\): (\.[\w.-]+): /.exec(message)?.slice(1) ?? []) : fields;
  const where = paths.length > 0 ? ` at ${paths.join(', ')}` : '';
  return `refused as ${reason || `HTTP ${status}`}${where} (the server's message is left out, because it may quote the Secret)`;
}
