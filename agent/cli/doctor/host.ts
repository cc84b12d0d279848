/** The agent's process, its disk, its store and its clock. */
import { existsSync, statSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { diskConcerns, diskOf } from '../../daemon/concerns.ts';
import { faultyConfig } from '../../daemon/config.ts';
import { messageOf } from '../../lib/errors.ts';
import { formatDuration, formatSize } from '../../lib/units.ts';
import { CLOCK_TOLERANCE_MS, SET_THE_CLOCK } from '../../site/boxes/clock-skew.ts';
import { setAsideFolders, storePath } from '../../site/store/files.ts';
import { checkStoppedStore } from '../../site/store/integrity.ts';
import { NewerStoreError } from '../../site/store/migrations/index.ts';
import { concernsIn, fault, type Finding, findingOf, orOk, type Subject, warning } from './check.ts';

export function checkConfig(subject: Subject): Finding[] {
  const { configProblem } = subject;
  // The agent's user may be unable to read a file that root can.
  const findings = configProblem ? [findingOf(faultyConfig(configProblem))] : concernsIn(subject, 'config');
  return orOk(findings, 'the config is valid');
}

export function checkAgent(subject: Subject): Finding[] {
  const { agent, silence } = subject;
  if (silence)
    return [fault(silence, 'run this as root; if that does not help, run "systemctl restart pxelet"')];
  if (!agent)
    return [
      fault(
        'the agent is not running',
        'run "systemctl start pxelet"; if it stops again, read "journalctl -u pxelet"',
      ),
    ];
  return orOk(concernsIn(subject, 'agent'), 'the agent is running');
}

export function checkDisk({ config: { stateDir } }: Subject): Finding[] {
  const { bavail, bsize } = diskOf(stateDir);
  return orOk(diskConcerns(stateDir).map(findingOf), `${formatSize(bavail * bsize)} is free for ${stateDir}`);
}

export async function checkStore(subject: Subject): Promise<Finding[]> {
  const { agent, config } = subject;
  const { stateDir } = config;
  const findings = concernsIn(subject, 'store');
  try {
    const damage = (await agent?.checkStore())?.damage ?? checkStoppedStore(stateDir);
    if (damage.length > 0)
      findings.push(
        fault(
          `the store is damaged: ${damage.join('; ')}`,
          'stop the agent and run "pxelet restore" with a backup; without one, the next start sets the store aside',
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
  return orOk(
    findings,
    existsSync(storePath(stateDir)) ? 'the store passes its integrity check' : 'there is no store yet',
  );
}

/** Works without a peer: after its clock battery has failed, a box starts at a time before its own files were written. */
export function checkClock(subject: Subject): Finding[] {
  const { config, configFile } = subject;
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
  return orOk(concernsIn(subject, 'clock'), 'the clock has not gone back');
}
