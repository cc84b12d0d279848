/** A unit's command line is fixed, so setup asks the service to take over by a file in its state folder. */
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const requestPath = (stateDir: string): string => join(stateDir, 'take-over');

export const isTakeOverRequested = (stateDir: string): boolean => existsSync(requestPath(stateDir));

export const clearTakeOver = (stateDir: string): void => rmSync(requestPath(stateDir), { force: true });

export function requestTakeOver(stateDir: string): void {
  // The folder is the agent's and setup runs as root, so it must follow no link there.
  clearTakeOver(stateDir);
  writeFileSync(requestPath(stateDir), '', { flag: 'wx' });
}
