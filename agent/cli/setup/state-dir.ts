import { chownSync, existsSync, mkdirSync, readdirSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { configSchema } from '../../api/config.ts';
import type { User } from './service.ts';

/** Makes it, and gives it to the service's user. A folder with files in it may be shared, and is not taken. */
export function makeStateDir(stateDir: string, user: User | undefined): void {
  if (!existsSync(stateDir)) {
    mkdirSync(dirname(stateDir), { recursive: true });
    mkdirSync(stateDir, { mode: 0o700 });
  }
  if (!user || statSync(stateDir).uid === user.uid) return;
  if (readdirSync(stateDir).every((name) => name === 'lost+found'))
    return chownSync(stateDir, user.uid, user.gid);
  // systemd hands the default one over by itself.
  if (stateDir === configSchema.parse({}).stateDir) return;
  throw new Error(
    `the service cannot write ${stateDir}: name an empty stateDir, or run "chown -R pxelet: ${stateDir}"`,
  );
}
