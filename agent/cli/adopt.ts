import type { Command } from 'commander';
import type { Mac } from '../lib/mac.ts';
import { clientOf } from './shared/client.ts';
import { examples, macArgument } from './shared/options.ts';
import { printEdits } from './shared/output.ts';

interface Options {
  pxe?: string;
  name?: string;
  address?: string;
  installed?: boolean;
}

export function adoptCommand(parent: Command): void {
  parent
    .command('adopt')
    .description('add a machine to a PXE')
    .argument('<mac>', 'as "get discovered" shows it', macArgument)
    .option('--pxe <name>', 'the PXE; needed if there are several')
    .option('--name <name>', 'its name (default: node- and the end of its MAC)')
    .option('--address <address>', 'reserve this address for it')
    .option('--installed', 'it already runs: do not install it')
    .addHelpText('after', examples('pxelet adopt 52:54:00:12:34:56 --pxe workers --name node-4'))
    .action(async (mac: Mac, options: Options, command: Command) => {
      printEdits(await (await clientOf(command)).call('adopt', mac, options));
    });
}
