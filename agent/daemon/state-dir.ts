/** The files by which a command reaches the agent: the control socket, and the request to take over. */
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { digest } from '../lib/json.ts';

/** On an answer of the control socket: a note that the command prints on standard error. */
export const NOTE_HEADER = 'pxelet-note';

/** Linux silently truncates a longer one. */
const MAX_SOCKET_PATH = 107;

export function controlSocketPath(stateDir: string): string {
  const path = join(stateDir, 'control', 'socket');
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH) return path;
  throw new Error(`stateDir is too long: ${path} must fit the ${MAX_SOCKET_PATH} bytes of a socket's name`);
}

/** Where the socket is when the disk of stateDir takes no writes. The unit provides the folder. */
export function spareSocketPath(stateDir: string): string {
  return join('/run/pxelet', `${digest(stateDir).slice(0, 16)}.socket`);
}

export function findControlSocket(stateDir: string): string {
  const spare = spareSocketPath(stateDir);
  return existsSync(spare) ? spare : controlSocketPath(stateDir);
}

const requestPath = (stateDir: string): string => join(stateDir, 'take-over');

export const isTakeOverRequested = (stateDir: string): boolean => existsSync(requestPath(stateDir));

export const clearTakeOver = (stateDir: string): void => rmSync(requestPath(stateDir), { force: true });

export function requestTakeOver(stateDir: string): void {
  // The folder is the agent's and setup runs as root, so it must follow no link there.
  clearTakeOver(stateDir);
  writeFileSync(requestPath(stateDir), '', { flag: 'wx' });
}
