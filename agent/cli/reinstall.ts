import type { Command } from 'commander';
import { clientOf } from './shared/client.ts';
import { examples } from './shared/options.ts';
import { print, printEdits } from './shared/output.ts';

export function reinstallCommand(parent: Command): void {
  parent
    .command('reinstall')
    .description('wipe and install a machine once more, at its next network boot')
    .argument('<name>', 'the machine')
    .option('--cancel', 'take back a reinstall that has not begun')
    .addHelpText('after', examples('pxelet reinstall node-1', 'pxelet reinstall node-1 --cancel'))
    .action(async (name: string, { cancel }: { cancel?: boolean }, command: Command) => {
      const results = await (await clientOf(command)).call(cancel ? 'cancelReinstall' : 'reinstall', name);
      printEdits(results);
      if (cancel) print(`  ${name} keeps its disk`);
      else if (results.every(({ change }) => change === 'unchanged'))
        print(`  an install of ${name} is pending already`);
    });
}
