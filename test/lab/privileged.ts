/** The lab makes network namespaces, so it needs root, or a user namespace in which it is root. */
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { delimiter } from 'node:path';
import { searchPath } from './tools.ts';

export const isRoot = process.getuid?.() === 0;

// `ip netns` keeps its names under /run. A private /run disappears with the last process, even after a kill.
const ISOLATE = [
  '--net',
  '--mount',
  'sh',
  '-c',
  'mount -t tmpfs run /run && ip link set lo up && exec "$@"',
  'sh',
];
const AS_USER = ['unshare', '--user', '--map-root-user', ...ISOLATE];

const env = { ...process.env, PATH: searchPath().join(delimiter) };

/** The command, as root of a network that has only a loopback. */
export function isolated(argv: string[]): string[] {
  if (isRoot) return ['unshare', ...ISOLATE, ...argv];
  const [unshare, ...trial] = [...AS_USER, 'ip', 'tuntap', 'add', 'mode', 'tap'];
  if (spawnSync(unshare, trial, { env }).status === 0) return [...AS_USER, ...argv];
  console.log('This system lets no user make a private network, so the rest runs under sudo.\n');
  return ['sudo', '--preserve-env', 'env', `PATH=${env.PATH}`, 'unshare', ...ISOLATE, ...argv];
}

/** Runs the command on this terminal, passes signals on to it, and exits as it does. */
export async function handOverTo([program, ...args]: string[]): Promise<never> {
  const child = spawn(program, args, { stdio: 'inherit', env });
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) process.on(signal, () => child.kill(signal));
  const [code] = await once(child, 'exit');
  process.exit(code ?? 1);
}
