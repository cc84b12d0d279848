/** The commands backup and restore. */
import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import { type Config, configuredPeers } from '../api/config.ts';
import { configPath } from '../daemon/config.ts';
import { systemClock } from '../lib/clock.ts';
import type { Restored } from '../site/edits/restore.ts';
import { storePath } from '../site/store/files.ts';
import { isServiceOn } from './setup/service.ts';
import { type Client, clientOf, configFlag, NotRunningError, resultOf } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print, printWipes, size, warn } from './shared/output.ts';

export function backupCommand(parent: Command): void {
  parent
    .command('backup')
    .description('copy the store to a new file, whether the agent runs or not')
    .argument('<file>')
    .addHelpText('after', examples('pxelet backup "/media/usb/pxelet-$(date +%F).db"'))
    .action(async (file: string, _options: object, command: Command) => {
      const { writeBackup } = await import('../site/store/backup.ts');
      const client = await clientOf(command);
      const { stateDir } = client.config;
      const snapshot = (await fromAgent(client)) ?? (await fromDisk(stateDir));
      writeBackup(file, snapshot, stateDir);
      print(`wrote ${file} (${size(snapshot.length)}). It holds Secrets, so keep it private.`);
      print('It holds neither the assets nor the config.');
    });
}

/** The agent has the store locked, and its sandbox may not reach the file. */
async function fromAgent(client: Client): Promise<Buffer | undefined> {
  try {
    const response = await client.open('/backup');
    return await (response.headers['content-type'] === 'application/vnd.sqlite3'
      ? buffer(response)
      : resultOf<never>(response));
  } catch (error) {
    if (error instanceof NotRunningError) return undefined;
    throw error;
  }
}

async function fromDisk(stateDir: string): Promise<Buffer> {
  const { readSnapshot } = await import('../site/store/snapshot.ts');
  const snapshot = readSnapshot(storePath(stateDir));
  if (!snapshot) throw new Error(`there is no store in ${stateDir}: name the agent's --config`);
  return snapshot;
}

export function restoreCommand(parent: Command): void {
  parent
    .command('restore')
    .description('restore the store from a backup; the agent must be stopped, and the old store is kept')
    .argument('<file>')
    .option('--suspend', 'suspend each PXE that would install a machine')
    .addHelpText(
      'after',
      examples('systemctl stop pxelet && pxelet restore site.db', 'pxelet restore --suspend site.db'),
    )
    .action(async (file: string, options: { suspend?: boolean }, command: Command) => {
      const { restore } = await import('../site/edits/restore.ts');
      const client = await clientOf(command);
      await requireStopped(client, configPath(configFlag(command)));
      report(restore(client.config, file, systemClock, options.suspend === true), client.config);
    });
}

/** A service that is restarting counts as running: it could begin installs before the operator has read the report. */
async function requireStopped(client: Client, configFile: string): Promise<void> {
  try {
    await client.call('status');
  } catch (error) {
    if (!(error instanceof NotRunningError)) throw error;
    if (!isServiceOn(configFile)) return;
  }
  throw new Error('the agent is running: stop it first, with "systemctl stop pxelet"');
}

function report({ pxes, oldStore, recordsKept }: Restored, config: Config): void {
  for (const { name, suspended, wipes } of pxes) {
    print(`pxe/${name} restored${suspended ? ', and suspended' : ''}`);
    printWipes(wipes);
  }
  if (oldStore) print(`The old store is in ${oldStore}.`);
  if (!recordsKept)
    warn('warning: an old store is missing or unreadable, so installs since the backup may be unknown');
  const peers = configuredPeers(config).map((peer) => `the ${peer}`);
  if (peers.length > 0)
    print(`No install starts until the install records of ${peers.join(' and ')} are read.`);
  const installs = pxes.some(({ wipes }) => wipes.some(({ why }) => why !== 'netboot'));
  print(
    installs
      ? 'Each of these installs waits for "pxelet confirm", unless its disks are blank or a peer asks for its first install too.'
      : 'No machine is due to be installed. Start the agent with "systemctl start pxelet".',
  );
}
