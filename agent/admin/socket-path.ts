import { join } from 'node:path';

/** Linux cuts a longer one short without a word. */
const MAX_SOCKET_PATH = 107;

export function controlSocketPath(stateDir: string): string {
  const path = join(stateDir, 'control', 'socket');
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH) return path;
  throw new Error(`stateDir is too long: ${path} must fit the ${MAX_SOCKET_PATH} bytes of a socket's name`);
}
