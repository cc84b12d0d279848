/** The agent's process, its disk, its store and its clock. */
import { existsSync, statfsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { messageOf } from '../../lib/errors.ts';
import { formatDuration, formatSize } from '../../lib/units.ts';
import { checkRoom, NoRoom } from '../../site/assets/blobs.ts';
import { setAsideFolders, storePath } from '../../site/store/files.ts';
import { checkStoppedStore } from '../../site/store/integrity.ts';
import { NewerStoreError } from '../../site/store/migrations/index.ts';
import { fault, type Finding, ok, orOk, type Subject, warning } from './check.ts';

export const SET_THE_CLOCK = 'set the clock, and keep it set: "timedatectl set-ntp true"';
export const CLOCK_TOLERANCE_MS = 120_000;

export function checkConfig({ configProblem }: Subject): Finding[] {
  const fix = 'mend it, and run "systemctl reload pxelet"; until then the last good config is used';
  return [configProblem ? fault(configProblem, fix) : ok('the config is valid')];
}

export function checkAgent({ agent, silence, config }: Subject): Finding[] {
  if (silence)
    return [fault(silence, 'run this as root; if that does not help, run "systemctl restart pxelet"')];
  if (!agent)
    return [
      fault(
        'the agent is not running',
        'run "systemctl start pxelet"; if it stops again, read "journalctl -u pxelet"',
      ),
    ];
  const { displacedBy, parts, networks } = agent.status;
  const failing = parts.flatMap(({ name, error }) =>
    error ? fault(`${name} fails: ${error}`, 'remove the cause; the agent keeps trying by itself') : [],
  );
  if (displacedBy) failing.push(displaced(displacedBy));
  if (namesOf(networks) !== namesOf(config.networks))
    failing.push(
      fault(
        `the agent serves ${namesOf(networks)}, but the config names ${namesOf(config.networks)}`,
        'run "systemctl reload pxelet"; if that changes nothing, read "journalctl -u pxelet"',
      ),
    );
  return orOk(failing, 'the agent is running');
}

const namesOf = (networks: { interface: string; dhcp: string }[]): string =>
  networks.map(({ interface: name, dhcp }) => `${name} (dhcp: ${dhcp})`).join(', ') || 'no network';

const displaced = (holder: string): Finding =>
  fault(
    `this agent serves nothing, because the agent on ${holder} holds its namespace`,
    'if that one is gone for good, run "pxelet setup --take-over"',
  );

export async function checkDisk({ config: { stateDir } }: Subject): Promise<Finding[]> {
  let folder = stateDir;
  while (!existsSync(folder)) folder = dirname(folder);
  const { bavail, bsize } = statfsSync(folder);
  const free = `${formatSize(bavail * bsize)} is free for ${stateDir}`;
  try {
    await checkRoom(folder, 0);
    return [ok(free)];
  } catch (error) {
    if (!(error instanceof NoRoom)) throw error;
    return [
      fault(
        `only ${free}: downloads stop, and no install starts on a full disk`,
        'free some space, or move stateDir and run "pxelet setup" again',
      ),
    ];
  }
}

export async function checkStore({ agent, config: { stateDir } }: Subject): Promise<Finding[]> {
  const findings: Finding[] = [];
  try {
    const { damage, readOnly } = (await agent?.checkStore()) ?? {
      damage: checkStoppedStore(stateDir),
      readOnly: false,
    };
    if (damage.length > 0)
      findings.push(
        fault(
          `the store is damaged: ${damage.join('; ')}`,
          'stop the agent and run "pxelet restore" with a backup; without one, the next start sets the store aside',
        ),
      );
    if (readOnly)
      findings.push(
        fault(
          'the store cannot be written, so no install starts',
          `make ${stateDir} writable, and restart the agent`,
        ),
      );
  } catch (error) {
    if (!(error instanceof NewerStoreError)) throw error;
    findings.push(fault(messageOf(error), 'install the version of pxelet that wrote it'));
  }
  for (const folder of setAsideFolders(stateDir, 'damaged'))
    findings.push(
      warning(
        `a damaged store was set aside in ${folder}`,
        'check that no PXE is missing, then remove that folder',
      ),
    );
  return orOk(findings, existsSync(storePath(stateDir)) ? 'the store is sound' : 'there is no store yet');
}

/** With no peer to ask, files tell: a box whose battery is flat wakes up before they were written. */
export function checkClock({ config, configFile }: Subject): Finding[] {
  const store = storePath(config.stateDir);
  const now = Date.now();
  for (const file of [store, `${store}-wal`, configFile, fileURLToPath(import.meta.url)]) {
    const aheadMs = (statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0) - now;
    if (aheadMs > CLOCK_TOLERANCE_MS)
      return [
        fault(
          `the clock says ${new Date(now).toISOString()}, which is ${formatDuration(aheadMs)} before ${file} was written`,
          SET_THE_CLOCK,
        ),
      ];
  }
  return [ok('the clock has not gone back')];
}
