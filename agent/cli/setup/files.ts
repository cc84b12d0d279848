import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { configSchema } from '../../api/config.ts';
import { replaceFile } from '../../lib/durable-file.ts';
import { codeOf } from '../../lib/errors.ts';

export interface User {
  uid: number;
  gid: number;
}

export interface Access {
  mode: number;
  /** Default: the group of whoever runs setup. */
  gid?: number;
}

/** Tells the operator of one thing that setup did or left undone. */
export type Say = (line: string) => void;

export function readIfPresent(path: string): Buffer | undefined {
  try {
    return fs.readFileSync(path);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

export function setAccess(path: string, { mode, gid }: Access): void {
  if (gid !== undefined) fs.chownSync(path, -1, gid);
  fs.chmodSync(path, mode);
}

/** A power cut leaves the old file or the new. Returns whether the content changed. */
export function putFile(path: string, content: string | Buffer, access: Access): boolean {
  const old = readIfPresent(path);
  if (old?.equals(Buffer.from(content))) {
    setAccess(path, access);
    return false;
  }
  const target = old ? fs.realpathSync(path) : path;
  fs.mkdirSync(dirname(target), { recursive: true });
  replaceFile(target, content, (draft) => setAccess(draft, access));
  return true;
}

/** Gives the folder to the service's user, unless it has files in it: those may be another program's. */
export function makeStateDir(stateDir: string, user: User | undefined): void {
  if (!fs.existsSync(stateDir)) {
    fs.mkdirSync(dirname(stateDir), { recursive: true });
    fs.mkdirSync(stateDir, { mode: 0o700 });
  }
  if (!user || fs.statSync(stateDir).uid === user.uid) return;
  if (fs.readdirSync(stateDir).every((name) => name === 'lost+found'))
    return fs.chownSync(stateDir, user.uid, user.gid);
  // systemd hands the default one over by itself.
  if (stateDir === configSchema.parse({}).stateDir) return;
  throw new Error(
    `the service cannot write ${stateDir}: name an empty stateDir, or run "chown -R pxelet: ${stateDir}"`,
  );
}
