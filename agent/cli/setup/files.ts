import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { codeOf } from '../../lib/errors.ts';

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
  const draft = `${target}.${randomBytes(4).toString('hex')}.new`;
  fs.mkdirSync(dirname(target), { recursive: true });
  try {
    fs.writeFileSync(draft, content, { mode: 0o600, flag: 'wx', flush: true });
    setAccess(draft, access);
    fs.renameSync(draft, target);
  } finally {
    fs.rmSync(draft, { force: true });
  }
  return true;
}
