import { type Command, Option } from 'commander';
import { PEER_NAMES, type PeerName } from '../api/names.ts';
import { clientOf } from './shared/client.ts';
import { examples, pxeName } from './shared/options.ts';
import { printEdits } from './shared/output.ts';

export function resolveCommand(parent: Command): void {
  parent
    .command('resolve')
    .description("settle a PXE's conflicts")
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
        const results = await (await clientOf(command)).call('resolve', pxeName(words), take, field);
        printEdits(results.map((result) => ({ ...result, change: 'configured' })));
      },
    );
}
