import type { Log } from '../../lib/log.ts';
import { describeRef, type ObjectRef } from '../../api/object.ts';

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
