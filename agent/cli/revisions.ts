/** The commands on a PXE's revisions and conflicts: history, rollback and resolve. */
import { type Command, Option } from 'commander';
import { PEER_NAMES, type PeerName } from '../api/names.ts';
import { callerOf, clientOf } from './shared/client.ts';
import { examples, type Format, outputOption, pxeName, revisionArgument } from './shared/options.ts';
import { print, printAs, printEdits, printList, table, time } from './shared/output.ts';

export function historyCommand(parent: Command): void {
  parent
    .command('history')
    .description("list a PXE's revisions, and where each came from")
    .argument('<name...>', 'NAME, or pxe NAME')
    .option('--revision <number>', "print that revision's spec", revisionArgument)
    .addOption(outputOption())
    .addHelpText('after', examples('pxelet history workers', 'pxelet history workers --revision 3'))
    .action(async (words: string[], options: { revision?: number; output?: Format }, command: Command) => {
      const items = await (await callerOf(command)).call('history', pxeName(words), options.revision);
      if (options.revision) {
        const found = items.find(({ revision }) => revision === options.revision);
        if (!found) throw new Error(`the history has no revision ${options.revision}`);
        return printAs(options.output ?? 'yaml', { spec: found.spec });
      }
      if (options.output) return printList(options.output, items);
      const rows = items.map((item) => [item.revision, time(item.at), item.source, item.change]);
      print(table([['REVISION', 'TIME', 'FROM', 'CHANGE'], ...rows]));
    });
}

export function rollbackCommand(parent: Command): void {
  parent
    .command('rollback')
    .description('roll a PXE back to an earlier spec and image; its reinstall counters stay')
    .argument('<name...>', 'NAME, or pxe NAME')
    .option(
      '--to-revision <number>',
      'the revision (default: the previous one, ignoring changes of counters only)',
      revisionArgument,
    )
    .addHelpText('after', examples('pxelet rollback workers', 'pxelet rollback workers --to-revision 3'))
    .action(async (words: string[], { toRevision }: { toRevision?: number }, command: Command) => {
      printEdits(await (await clientOf(command)).call('rollback', pxeName(words), toRevision));
    });
}

export function resolveCommand(parent: Command): void {
  parent
    .command('resolve')
    .description("resolve a PXE's conflicts")
    .argument('<name...>', 'NAME, or pxe NAME')
    .addOption(
      new Option('--take <side>', 'whose value wins').choices(['site', ...PEER_NAMES]).makeOptionMandatory(),
    )
    .option('--field <path>', 'only this field, as "get conflicts" names it')
    .addHelpText(
      'after',
      examples(
        'pxelet resolve workers --take hub',
        'pxelet resolve workers --take site --field spec.vars.disk',
      ),
    )
    .action(
      async (
        words: string[],
        { take, field }: { take: PeerName | 'site'; field?: string },
        command: Command,
      ) => {
        const results = await (await callerOf(command)).call('resolve', pxeName(words), take, field);
        printEdits(results.map((result) => ({ ...result, change: 'configured' })));
      },
    );
}
