import { createHash } from 'node:crypto';

/** JSON that does not depend on the order in which keys were set. */
export function stableJson(value: unknown): string {
  return JSON.stringify(value, sortKeys);
}

export function digest(value: unknown): string {
  return createHash('sha256').update(stableJson(value)).digest('hex');
}

function sortKeys(_key: string, value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}
