import type { Command } from 'commander';
import { clientOf } from './shared/client.ts';
import { readAll, submit } from './shared/documents.ts';
import { examples, fileOption } from './shared/options.ts';
import { print, printEdits } from './shared/output.ts';
import { followDownloads } from './shared/progress.ts';

export function applyCommand(parent: Command): void {
  parent
    .command('apply')
    .description('create or replace PXEs and Secrets, with or without k3s')
    .addOption(fileOption())
    .option('--wait', 'show the downloads until they have ended')
    .addHelpText('after', examples('pxelet apply -f workers.yaml', 'pxelet apply -f site/ --wait'))
    .action(async ({ filename, wait }: { filename: string[]; wait?: boolean }, command: Command) => {
      const client = await clientOf(command);
      const { pxes, secrets } = await submit(client, await readAll(filename));
      for (const { name, change } of secrets) print(`secret/${name} ${change}`);
      printEdits(pxes);
      if (wait) await followDownloads(client);
    });
}
