/** The system user and the systemd unit. The package brings both; an npm or tarball install has neither. */
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { configSchema } from '../../api/config.ts';
import { DEFAULT_CONFIG_PATH } from '../../daemon/config.ts';
import { putFile, readIfPresent, type Say, type User } from './files.ts';

const USER = 'pxelet';
const UNIT = 'pxelet.service';
const LOCAL_UNIT = `/etc/systemd/system/${UNIT}`;
const DROP_IN = `${LOCAL_UNIT}.d/setup.conf`;
const PACKAGED_UNITS = [`/usr/lib/systemd/system/${UNIT}`, `/lib/systemd/system/${UNIT}`];
const HEADER = '# Made by "pxelet setup", which replaces it. Make changes with "systemctl edit pxelet".\n';
const PUBLIC = { mode: 0o644 };

/** The test of sd_booted(3). */
export const hasSystemd = (): boolean => existsSync('/run/systemd/system');

function run(program: string, ...args: string[]): string {
  const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
  const { status, stdout, stderr, error } = spawnSync(program, args, { encoding: 'utf8', env });
  if (status === 0) return stdout;
  throw new Error(`"${[program, ...args].join(' ')}" failed: ${error?.message ?? stderr.trim()}`);
}

export function findUser(): User | undefined {
  const { status, stdout } = spawnSync('getent', ['passwd', USER], { encoding: 'utf8' });
  const [, , uid, gid] = status === 0 ? stdout.split(':') : [];
  return uid ? { uid: Number(uid), gid: Number(gid) } : undefined;
}

export function ensureUser(stateDir: string, say: Say): User {
  const known = findUser();
  if (known) return known;
  const home = ['--no-create-home', '--home-dir', stateDir];
  run('useradd', '--system', '--user-group', ...home, '--shell', '/usr/sbin/nologin', USER);
  say(`Made the system user ${USER}`);
  return { uid: Number(run('id', '-u', USER)), gid: Number(run('id', '-g', USER)) };
}

/** One word of a unit file, in which `%` would begin a specifier. */
const quoted = (word: string): string => JSON.stringify(word).replaceAll('%', '%%');

/** The unit that came with this program, made to start this very program. */
function ownUnit(): string {
  const script = realpathSync(process.argv[1] ?? '');
  const command = [process.execPath, ...process.execArgv, script].map(quoted).join(' ');
  const hidden = [process.execPath, script].find((path) => /^\/(home|root|tmp)\//.test(path));
  if (hidden) {
    throw new Error(`the service cannot see ${hidden}: install it under /usr/local or /opt, or use the .deb`);
  }
  const unit = readFileSync(join(script, '../../systemd', UNIT), 'utf8');
  return HEADER + unit.replace(/^ExecStart=.*? run\b/m, () => `ExecStart=${command} run`);
}

function removeFile(path: string): boolean {
  const present = existsSync(path);
  rmSync(path, { force: true });
  return present;
}

/** Returns whether anything changed. A unit that the operator wrote is left alone. */
export function installUnit(configFile: string, stateDir: string, say: Say): boolean {
  const ours = readIfPresent(LOCAL_UNIT)?.toString().startsWith(HEADER) ?? true;
  const packaged = PACKAGED_UNITS.some((path) => existsSync(path));
  const unitChanged = ours && (packaged ? removeFile(LOCAL_UNIT) : putFile(LOCAL_UNIT, ownUnit(), PUBLIC));
  if (unitChanged) say(packaged ? `Removed ${LOCAL_UNIT}, which hid the package's` : `Wrote ${LOCAL_UNIT}`);

  const lines = [
    configFile !== DEFAULT_CONFIG_PATH && `Environment=${quoted(`PXELET_CONFIG=${configFile}`)}\n`,
    stateDir !== configSchema.parse({}).stateDir && `ReadWritePaths=${quoted(stateDir)}\n`,
  ].filter(Boolean);
  const dropInChanged = lines.length
    ? putFile(DROP_IN, `${HEADER}[Service]\n${lines.join('')}`, PUBLIC)
    : removeFile(DROP_IN);
  if (dropInChanged) say(`The service now reads ${configFile} and keeps its state in ${stateDir}`);
  if ((unitChanged || dropInChanged) && hasSystemd()) run('systemctl', 'daemon-reload');
  return unitChanged || dropInChanged;
}

/** Without `afresh` a running agent only reloads, so a second setup cuts no transfer. */
export function startService(afresh: boolean): void {
  run('systemctl', 'enable', UNIT);
  run('systemctl', afresh ? 'restart' : 'reload-or-restart', UNIT);
}

/** Whether the service runs with this config, or is about to. */
export function isServiceOn(configFile: string): boolean {
  if (!hasSystemd()) return false;
  const { stdout } = spawnSync('systemctl', ['show', '-p', 'ActiveState,Environment', UNIT], {
    encoding: 'utf8',
  });
  const file = resolve(configFile);
  const reads = stdout.includes('PXELET_CONFIG=')
    ? stdout.includes(`PXELET_CONFIG=${file}`)
    : file === DEFAULT_CONFIG_PATH;
  return reads && /^ActiveState=(activ|reloading)/m.test(stdout);
}
