import type { Command } from 'commander';
import type { Mac } from '../lib/mac.ts';
import { clientOf } from './shared/client.ts';
import { examples, macArgument } from './shared/options.ts';
import { printEdits } from './shared/output.ts';

export function replaceCommand(parent: Command): void {
  parent
    .command('replace')
    .description("install a new box in a machine's place")
    .argument('<name>', 'the machine')
    .requiredOption('--mac <mac>', "the new box's MAC; may be repeated", (text, earlier: Mac[] = []) => [
      ...new Set([...earlier, macArgument(text)]),
    ])
    .addHelpText('after', examples('pxelet replace node-1 --mac 52:54:00:ab:cd:ef'))
    .action(async (name: string, { mac }: { mac: Mac[] }, command: Command) => {
      printEdits(await (await clientOf(command)).call('replace', name, mac));
    });
}
