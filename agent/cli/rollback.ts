import type { Command } from 'commander';
import { clientOf } from './shared/client.ts';
import { examples, pxeName, revisionArgument } from './shared/options.ts';
import { printEdits } from './shared/output.ts';

export function rollbackCommand(parent: Command): void {
  parent
    .command('rollback')
    .description('go back to an earlier revision of a PXE, keeping the reinstall counters')
    .argument('<name...>', 'NAME, or pxe NAME')
    .option('--to-revision <number>', 'which one (default: the one before)', revisionArgument)
    .addHelpText('after', examples('pxelet rollback workers', 'pxelet rollback workers --to-revision 3'))
    .action(async (words: string[], { toRevision }: { toRevision?: number }, command: Command) => {
      printEdits(await (await clientOf(command)).call('rollback', pxeName(words), toRevision));
    });
}
