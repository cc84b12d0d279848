import type { Command } from 'commander';
import { clientOf } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print } from './shared/output.ts';

export function forgetCommand(parent: Command): void {
  parent
    .command('forget')
    .description('drop the install record of a machine that is in no PXE any more')
    .argument('<name>', 'the name that it last had')
    .addHelpText('after', examples('pxelet forget node-1'))
    .action(async (name: string, _options: object, command: Command) => {
      await (await clientOf(command)).call('forget', name);
      print(`${name} is forgotten: if it is added again, it will be installed`);
    });
}
