import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import { storePath } from '../site/store/files.ts';
import { type Client, clientOf, NotRunningError, resultOf } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print, size } from './shared/output.ts';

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
