import { messageOf } from '../../lib/errors.ts';
import type { KubeClient } from '../client.ts';
import { ApiError, isStatus, isUnreachable } from '../errors.ts';
import { groupKindOf, type ObjectRef } from '../../api/object.ts';
import type { Failure } from './changes.ts';
import { MANIFESTS } from './desired.ts';

/** Our own reason not to write an object. */
export class Refusal extends Error {
  readonly retry: boolean;

  constructor(message: string, { retry }: { retry: boolean }) {
    super(message);
    this.retry = retry;
  }
}

/** The name is taken, for now. That may last for ever, so it holds up no pruning. */
export class NameHeld extends Refusal {
  constructor(message: string) {
    super(message, { retry: true });
  }
}

/** Server-side apply answers a field that is unknown or of the wrong type with HTTP 500. */
const SCHEMA_MISMATCH = /^failed to create typed patch object/;
const IMMUTABLE = /immutable|may not change once set/;
/** The server's own words about permissions and namespaces, which quote nothing from the body. */
const QUOTES_NO_VALUE = /is forbidden: (User "|unable to create new content|exceeded quota)|^namespaces "/;

/** Turns an error into the failure of one object. If it is not that object's alone, it is thrown on. */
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
  return `refused as ${reason || `HTTP ${status}`}${where} (the server's words may quote the Secret, and are left out)`;
}
