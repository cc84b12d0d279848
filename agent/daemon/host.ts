import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import type { Host } from '../site/leadership.ts';

export function hostIdentity(): Host {
  let machineId = '';
  try {
    machineId = readFileSync('/etc/machine-id', 'utf8').trim();
  } catch {
    // A container may have none. The name alone must do.
  }
  return { name: hostname().toLowerCase(), machineId };
}
